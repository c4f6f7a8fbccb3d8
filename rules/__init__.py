"""The built-in grammars and their models."""
