"""Sentence splitting, morphological analysis and token repairs."""
