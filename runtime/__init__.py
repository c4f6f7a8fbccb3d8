"""Runs compiled grammars."""
