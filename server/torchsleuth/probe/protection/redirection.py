"""Puts the overlay's operations in place of Python's own."""

from __future__ import annotations

import functools
import io
import os
import stat
import sys
from importlib.machinery import SourceFileLoader
from typing import Any, Callable

from ..interception import Patches, hide_own_frames, is_own_file
from .operations import Operations

_REPLACED = (
    *("open", "stat", "lstat", "access", "readlink", "listdir", "scandir", "getcwd", "chdir"),
    *("mkdir", "mkfifo", "symlink", "link", "unlink", "remove", "rmdir", "rename", "replace"),
)
_CHANGING_ATTRIBUTES = (
    *("chmod", "lchmod", "fchmod", "chown", "lchown", "fchown", "chflags", "lchflags"),
    *("utime", "truncate", "setxattr", "removexattr"),
)
_READING_ATTRIBUTES = ("statvfs", "getxattr", "listxattr", "pathconf")
CAPABILITIES = ("supports_dir_fd", "supports_fd", "supports_follow_symlinks")
# On Windows these ask the system directly.
_PATH_TESTS = {"exists": bool, "isdir": stat.S_ISDIR, "isfile": stat.S_ISREG}


class Replacement:
    """A callable object, so that like the built-in it replaces, it is not bound as a method."""

    def __init__(self, original: Any, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._function = function
        self._name: str = original.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._function(*args, **kwargs)
        except BaseException as error:
            if isinstance(error, OSError) and error.filename is not None and args:
                _name_as_given(error, self._name, args)
            hide_own_frames(error)
            raise

    def __reduce__(self) -> str:
        return self._name


def _name_as_given(error: OSError, function: str, args: tuple[Any, ...]) -> None:
    names = [os.fspath(name) if isinstance(name, os.PathLike) else name for name in args[:2]]
    error.filename = names[0]
    if function in ("rename", "replace", "link", "symlink") and len(names) == 2:
        error.filename2 = names[1]


def redirect(operations: Operations) -> None:
    functions = {name: getattr(operations, name) for name in _REPLACED}
    for names, method in (
        (_CHANGING_ATTRIBUTES, operations.change_attribute),
        (_READING_ATTRIBUTES, operations.read_attribute),
    ):
        functions.update({name: functools.partial(method, vars(os).get(name)) for name in names})
    pairs = [(getattr(os, name), new) for name, new in functions.items() if hasattr(os, name)]
    pairs.append((io.open, functools.partial(_open_file, io.open, operations)))
    if os.name == "nt":
        for name, test in _PATH_TESTS.items():
            pairs.append((getattr(os.path, name), functools.partial(_test_path, test)))
    replacements = {id(old): Replacement(old, new) for old, new in pairs}
    for name in CAPABILITIES:
        able = getattr(os, name)
        able.update([replacements[id(old)] for old in able if id(old) in replacements])
    _replace_everywhere(replacements)

    patches = Patches()
    patches.wrap(
        SourceFileLoader,
        "get_data",
        lambda read, self, path: read(self, operations.readable_path(path)),
    )


def _open_file(original: Any, operations: Operations, file: Any, *args: Any, **kwargs: Any) -> Any:
    # With an opener, the file object keeps the name that the program gave.
    if not isinstance(file, int) and len(args) < 7 and kwargs.get("opener") is None:
        kwargs["opener"] = lambda path, flags: operations.open(path, flags, 0o666)
    return original(file, *args, **kwargs)


def _test_path(test: Callable[[int], bool], path: Any) -> bool:
    try:
        return test(os.stat(path).st_mode)
    except (OSError, ValueError):
        return False


def _replace_everywhere(replacements: dict[int, Replacement]) -> None:
    """Also replaces the copies that loaded modules have imported under their own names."""
    for name, module in list(sys.modules.items()):
        members = getattr(module, "__dict__", {})
        if name == "_io" or _is_part_of_overlay(members.get("__file__") or ""):
            continue
        owners: list[Any] = [module]
        if name.startswith(("pathlib", "glob", "tempfile")):
            owners += [member for member in members.values() if isinstance(member, type)]
        for owner in owners:
            for key, value in list(getattr(owner, "__dict__", {}).items()):
                original = value.__func__ if type(value) is staticmethod else value
                if id(original) in replacements:
                    setattr(owner, key, replacements[id(original)])


def _is_part_of_overlay(filename: str) -> bool:
    return is_own_file(filename) and os.path.dirname(filename) == os.path.dirname(__file__)
