"""Lints, and the examples inside rules."""
