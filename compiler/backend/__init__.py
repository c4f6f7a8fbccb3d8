"""Optimization passes and bytecode generation."""
