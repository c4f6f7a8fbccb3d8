"""Columnar batches of sentences, and the configuration of a grammar."""
