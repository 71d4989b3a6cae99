"""Linear regression by gradient methods."""
