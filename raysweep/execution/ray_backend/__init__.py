"""The Ray executor, and the connection and serialization that it needs."""
