"""Searches treebanks and parsed text."""
