"""Bounds on a stream's latency and memory. Imports nothing, so that --help can show them."""

DEFAULT_LOOKAHEAD = 4  # characters received after a boundary of raw text before it is fixed
MAX_LOOKAHEAD = 50
MAX_BUNSETSU_CHARACTERS = 100  # raw text is split here if no boundary has been found

# From this many bunsetsu on, a sentence ends at the next good point, and at twice as many at the latest.
DEFAULT_TEXT_LIMIT = 40
DEFAULT_CHUNKED_LIMIT = 128
MIN_SENTENCE_LIMIT = 2
MAX_SENTENCE_LIMIT = 250

STREAM_FORMATS = ("text", "lines", "mecab", "knp", "cabocha", "conllu", "json")
