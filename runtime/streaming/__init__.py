"""Incremental parsing."""
