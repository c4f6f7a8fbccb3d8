"""Repeated strings, by suffix array."""
