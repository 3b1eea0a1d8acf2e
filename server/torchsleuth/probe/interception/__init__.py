"""Tools for intercepting what the user's program calls. Importing this loads no torch."""

from .imports import after_import, during_import
from .patching import Patches, hide_own_frames, is_own_file, wrapping

__all__ = ["Patches", "after_import", "during_import", "hide_own_frames", "is_own_file", "wrapping"]
