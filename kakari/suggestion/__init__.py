"""Suggests attachment rules from the errors of a grammar (`suggest`)."""
