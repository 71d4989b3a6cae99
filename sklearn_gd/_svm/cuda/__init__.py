"""The kernel matrix and SMO's steps on an NVIDIA GPU, with CuPy and numba-cuda."""
