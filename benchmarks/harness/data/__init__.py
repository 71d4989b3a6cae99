"""Download, generate, load and preprocess the benchmark data."""
