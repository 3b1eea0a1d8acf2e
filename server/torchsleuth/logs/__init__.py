"""The log as a witness: cleaning, traceback parsing and grouping into incidents."""

from importlib import import_module
from typing import TYPE_CHECKING

from torchsleuth.logs.frames import is_user_path
from torchsleuth.logs.incident import Frame, Incident

__all__ = [
    "Frame",
    "Incident",
    "LogReader",
    "feed_files",
    "follow",
    "is_user_path",
    "read_files",
    "read_text",
]

# The reader compiles many patterns, which a check of the source alone should not wait for.
if TYPE_CHECKING:
    from torchsleuth.logs.files import feed_files, follow, read_files
    from torchsleuth.logs.reader import LogReader, read_text
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "reader" if name in ("LogReader", "read_text") else "files"
        return getattr(import_module(f"{__name__}.{module}"), name)
