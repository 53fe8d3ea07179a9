"""What is refused as too large. docs/data.md lists the same figures."""

MAX_FILE_BYTES = 32 << 30  # also once unpacked
MAX_DOCUMENT_CHARACTERS = 512 << 20  # one JSON object, which has to be held in memory
MAX_ROWS = 100_000_000
MAX_ROW_CHARACTERS = 5_000_000
MAX_COLUMNS = 2_000
MAX_NESTING = 64
MAX_LABELS = 100_000
MAX_PIXELS = 120_000_000
MAX_IMAGE_BYTES = 256 << 20  # also of a recording
MAX_AUDIO_SECONDS = 4 * 3600
WINDOW_SECONDS = 30  # what Whisper hears at once, and so the longest recording to learn from
MAX_SAMPLE_RATE, MAX_CHANNELS = 768_000, 64
MAX_LABELS_AT_ONCE = 10_000  # where a text may have several
MAX_LABEL_FILE_BYTES = 64 << 20  # of one image, or a list of classes or of images
MAX_MASK_CLASSES = 1_000
MAX_FILES = 1_000_000
MAX_EVAL_WORDS = 20_000_000  # that curation looks for, all of which each of its processes holds
MAX_SHEET_CELLS = 50_000_000
# Packed data may grow to this size, plus this many times its own.
FREE_EXPANSION_BYTES, MAX_EXPANSION = 256 << 20, 200
