"""Optimization methods that are independent of X, y and the estimators."""
