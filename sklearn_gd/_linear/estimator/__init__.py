"""The base class of the linear estimators, their parameters and attributes."""
