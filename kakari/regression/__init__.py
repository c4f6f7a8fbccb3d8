"""Regression testing: compares parses with baselines and attributes each difference to grammar edits."""
