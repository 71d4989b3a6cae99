"""Decision values, class votes and probabilities of a fitted model."""
