"""Scores candidate heads and searches for the best dependency tree."""
