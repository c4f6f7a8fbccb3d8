"""Static analysis of lowered conditions."""
