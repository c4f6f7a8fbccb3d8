"""Resolves names, checks types and lowers declarations to the dataflow graph."""
