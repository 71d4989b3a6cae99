"""Sequential minimal optimization: the step and its two drivers."""
