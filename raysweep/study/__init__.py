"""The study pipeline (plan, execute, analyse, save, publish) and its result, `Study`."""
