"""Explains why a sentence was parsed as it was."""
