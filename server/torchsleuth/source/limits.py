"""The limits on the files that are read. docs/limits.md says what happens past each."""

from torchsleuth.findings import InputError
from torchsleuth.findings.phrases import size_text

MAX_FILE_BYTES = 4 * 2**20
MAX_NOTEBOOK_BYTES = 256 * 2**20  # Saved outputs make notebooks large.
MAX_NOTEBOOK_VALUES = 10_000_000
MAX_LINE_LENGTH = 250_000
MAX_NESTING = 400
MAX_FORMATTED_STRINGS = 20_000  # Python's parser goes through the whole file for each one.
MAX_REPAIRS = 40
MAX_IGNORE_PATTERNS = 10_000
MAX_INNER_WILDCARDS = 3  # Each multiplies the time that a pattern may take by a name's length.
MAX_KEY_PARTS = 64  # The memory for a dotted TOML key grows with the square of its parts.


def check_size(size: int, limit: int = MAX_FILE_BYTES) -> None:
    if size > limit:
        raise InputError(f"larger than the limit of {size_text(limit)}")
