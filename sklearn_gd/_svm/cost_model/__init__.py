"""Estimates of running time, in nanoseconds, from the shape of a problem alone.

Methods are chosen by these estimates and never by a timing, so that a fit gives the
same result on every machine and with any number of threads. The coefficients are
approximate fits to timings of one core of an AMD Zen 3 (AVX2). Only their ratios
matter, and a poor estimate costs time but no accuracy.
"""
