"""The CPU back end: compiled tiles of the kernel matrix."""
