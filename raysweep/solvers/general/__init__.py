"""Path solvers for every loss and penalty, except the squared loss with an elastic net."""
