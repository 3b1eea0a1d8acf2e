"""The log as a witness: cleaning, traceback parsing and grouping into incidents."""

from torchsleuth.logs.files import feed_files, follow, read_files
from torchsleuth.logs.frames import is_user_path
from torchsleuth.logs.incident import Frame, Incident
from torchsleuth.logs.reader import LogReader, read_text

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
