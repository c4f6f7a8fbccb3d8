"""Fitting the models that a grammar declares."""
