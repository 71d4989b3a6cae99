"""Benchmarks of sklearn_gd. docs/benchmarks.md gives the commands and the method."""
