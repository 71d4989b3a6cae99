"""The solvers, which minimize a preconditioned problem."""
