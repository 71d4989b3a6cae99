"""The dual problem, the formulations that build it, and its optimality test."""
