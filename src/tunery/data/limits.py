"""What is refused as too large. docs/data.md lists the same figures."""

MAX_FILE_BYTES = 2**30  # also after gunzip
MAX_ROW_CHARACTERS = 5_000_000
MAX_COLUMNS = 2_000
MAX_NESTING = 64
