"""Changes of coordinates that make the objective well conditioned."""
