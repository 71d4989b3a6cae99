"""Plan a fit, run its solvers, and collect and calibrate the result."""
