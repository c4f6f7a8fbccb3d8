"""Attributes moved arcs and changed rule firings to the edits since a baseline."""
