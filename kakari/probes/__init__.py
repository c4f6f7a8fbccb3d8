"""Evaluates parts of a grammar with the parser's own interpreter."""
