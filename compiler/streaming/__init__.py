"""Compiles the incremental parser."""
