"""X, y and the weights: validated, read in blocks, or compressed to an R factor."""
