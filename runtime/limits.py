"""Limits of the engine. This module imports nothing, so that `--help` can show them quickly."""

MAX_NBEST = 1000
