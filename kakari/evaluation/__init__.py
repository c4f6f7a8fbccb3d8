"""Accuracy against gold trees, and error analysis."""
