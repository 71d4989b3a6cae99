"""Solvers for the linear kernel, which keep the weights w = X' coef."""
