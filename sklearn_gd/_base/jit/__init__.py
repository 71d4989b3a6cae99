"""Compilation with Numba: the decorators, the disk cache and SIMD vectors."""
