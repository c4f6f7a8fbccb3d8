"""The names of the formats that can hold gold trees. This module has no imports, so `--help` can use it."""

GOLD_FORMATS = ("knp", "cabocha", "conllu", "json", "suite")
