"""Lets most of the 15,000 file look-ups in `import torch` bypass the tracer, for speed."""

from __future__ import annotations

import functools
import os
import sys
from importlib.machinery import SourceFileLoader
from io import FileIO
from typing import Any

from ..interception import Patches
from .overlay import library_folders
from .redirection import CAPABILITIES, Replacement

# A fake `dir_fd` for which the seccomp filter lets `stat` and `open` through untraced. The kernel
# ignores a `dir_fd` when the path is absolute.
UNTRACED_FOLDER = -7000
_stat, _open = os.stat, os.open


def skip_tracer(files: str) -> None:
    """`files` is the overlay's upper side."""
    folders = [*library_folders(), os.path.dirname(os.path.dirname(__file__))]
    libraries = {folder + "/": files + os.path.realpath(folder) for folder in folders}

    def is_untouched(path: Any, follows: bool = True) -> bool:
        if type(path) is str and path.startswith("/") and os.pardir not in path:
            inner = path + "/"
            for folder, upper in libraries.items():
                # `realpath` calls `lstat` on every folder above the library too.
                is_on_the_way = not follows and folder.startswith(inner)
                if (is_on_the_way or inner.startswith(folder)) and not _exists(upper):
                    return True
        return False

    def look(follows: bool, original: Any, *args: Any, **options: Any) -> Any:
        if len(args) == 1 and not options and is_untouched(args[0], follows):
            return _stat(args[0], dir_fd=UNTRACED_FOLDER, follow_symlinks=follows)
        return original(*args, **options)

    def read(original: Any, loader: Any, path: Any) -> Any:
        if not (is_untouched(path) and path.endswith(".pyc")):
            return original(loader, path)
        with FileIO(_open(path, os.O_RDONLY, dir_fd=UNTRACED_FOLDER)) as file:
            return file.read()

    Patches().wrap(SourceFileLoader, "get_data", read)
    for name in ("stat", "lstat"):
        original = getattr(os, name)
        replacement = Replacement(original, functools.partial(look, name == "stat", original))
        # The import system, and pickle, find it in `posix`.
        for module in (os, sys.modules["posix"]):
            setattr(module, name, replacement)
        for able in (getattr(os, capability) for capability in CAPABILITIES):
            able.update([replacement] if original in able else [])


def _exists(path: str) -> bool:
    try:
        return bool(_stat(path, dir_fd=UNTRACED_FOLDER))
    except OSError:
        return False
