"""Size limits of rule files and their data files. Each is far above what a grammar needs."""

MAX_FILE_CHARACTERS = 4_000_000
MAX_NESTING_DEPTH = 100  # levels of one expression or pattern, which the compiler traverses recursively
MAX_CHAIN_OPERANDS = 1_000  # conditions in one chain of `and`, or of `or`
MAX_REPEAT_COUNT = 100  # the n of {n}
MAX_NUMBER = 1_000_000_000
MAX_REGEX_CHARACTERS = 10_000
MAX_ERRORS = 100  # reported for one file
MAX_FILE_BYTES = 256_000_000  # read from any file; a stored parser may embed a table this large
MAX_TABLE_BYTES = 128_000_000
MAX_TABLE_ROWS = 2_000_000
MAX_TABLE_CELLS = 20_000_000  # rows times named columns
