"""The thread pool, and its interaction with BLAS and joblib."""
