"""Readers of the input formats. `batch_reader` selects one by format name."""
