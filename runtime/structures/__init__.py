"""Data structures that kernels use: string tables, hash tables and tries."""
