"""Measuring a grammar on a treebank."""
