"""Tells the user's code from libraries, and finds the exact position that a frame is at."""

from __future__ import annotations

import dis
import itertools
import os
import sys
import sysconfig
from types import CodeType, FrameType
from typing import Any, NamedTuple

from ..interception import is_own_file
from .sizes import Sizes

USER, LIBRARY, THIN, OPTIMIZER = range(4)

_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
# A call that passes only through these files counts as made directly by the user.
_THIN_FILES = (
    *("torch/overrides.py", "torch/nn/functional.py", "torch/functional.py", "torch/_tensor.py"),
    *("torch/tensor.py", "torch/nn/utils/rnn.py", "torch/_jit_internal.py"),
)
_MOST_CALLERS = 6
# The frames above this function in a forked worker are stale copies of its parent's.
_WORKER_LOOP = "_worker_loop"


class Site(NamedTuple):
    """An instruction's place. `span` holds its column, last line and end column, in bytes.

    Before Python 3.11 there is no span. `rank` then holds the kind of instruction, its index among
    those of that kind on the line, and their number.
    """

    file: str
    line: int
    span: tuple[int, int, int] | None = None
    rank: tuple[str, int, int] | None = None


class Place(NamedTuple):
    """Where an operation was called from: the user's sites, innermost first, and the module.

    `sizes` are what the names of the innermost of those frames held.
    """

    stack: tuple[Site, ...]
    direct: bool
    module: Any
    in_optimizer: bool
    sizes: Sizes | None = None


class _Kinds(dict):  # type: ignore[type-arg]
    def __init__(self, root: str) -> None:
        self._root = root + os.sep
        self._standard = os.path.realpath(sysconfig.get_path("stdlib")) + os.sep

    def __missing__(self, filename: str) -> int:
        self[filename] = kind = self._classify(filename)
        return kind

    def _classify(self, filename: str) -> int:
        if is_own_file(filename):
            return THIN
        if filename.startswith("<") or not filename.endswith((".py", ".pyw", ".ipynb")):
            return LIBRARY
        path = os.path.realpath(filename)
        inside = path[len(self._root) :] if path.startswith(self._root) else path
        if _PACKAGE_FOLDERS.isdisjoint(inside.split(os.sep)):
            is_standard = path.startswith(self._standard)
            return LIBRARY if is_standard or not os.path.isfile(path) else USER
        spelled = path.replace(os.sep, "/")
        if spelled.endswith(_THIN_FILES):
            return THIN
        return OPTIMIZER if "/torch/optim/" in spelled else LIBRARY


class Sites:
    def __init__(self, root: str) -> None:
        self.root = os.path.realpath(root)
        self.kinds: dict[str, int] = _Kinds(self.root)
        self._sites: dict[tuple[int, int], tuple[CodeType, Site]] = {}

    def is_user(self, frame: FrameType) -> bool:
        return self.kinds[frame.f_code.co_filename] == USER

    def relative(self, file: str) -> str:
        inside = file.startswith(self.root + os.sep)
        return (file[len(self.root) + 1 :] if inside else file).replace(os.sep, "/")

    def at(self, code: CodeType, offset: int, line: int) -> Site:
        known = self._sites.get((id(code), offset))
        if known is None:
            known = self._sites[id(code), offset] = (code, _locate(code, offset, line))
        return known[1]

    def of(self, frame: FrameType) -> Site:
        known = self._sites.get((id(frame.f_code), frame.f_lasti))
        return known[1] if known else self.at(frame.f_code, frame.f_lasti, frame.f_lineno)

    def here(self, with_sizes: bool = False) -> Place:
        frame: FrameType | None = sys._getframe(1)
        kinds = self.kinds
        stack: list[Site] = []
        direct, module, in_optimizer, sizes = True, None, False, None
        while frame is not None:
            kind = kinds[frame.f_code.co_filename]
            if kind == USER:
                if with_sizes and not stack and not in_optimizer:
                    sizes = Sizes(frame)
                stack.append(self.of(frame))
                if len(stack) > _MOST_CALLERS:
                    break
            elif kind != THIN:
                if not stack:
                    direct, in_optimizer = False, in_optimizer or kind == OPTIMIZER
                name = frame.f_code.co_name
                if name == _WORKER_LOOP:
                    break
                if module is None and name == "_call_impl":
                    module = frame.f_locals.get("self")
            frame = frame.f_back
        return Place(tuple(stack), direct, module, in_optimizer, sizes)

    def user_frames(self) -> list[FrameType]:
        """The user's running frames, innermost first."""
        return [frame for frame in frames_from(sys._getframe(1)) if self.is_user(frame)]


def frames_from(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = None if frame.f_code.co_name == _WORKER_LOOP else frame.f_back
    return frames


def _locate(code: CodeType, offset: int, line: int) -> Site:
    file = os.path.realpath(code.co_filename)
    if sys.version_info < (3, 11):
        return Site(file, line or 0, rank=_rank(code, offset))
    positions = itertools.islice(code.co_positions(), max(offset, 0) // 2, None)
    first, last, column, end_column = next(positions, (None,) * 4)
    if first is None or last is None or column is None or end_column is None:
        return Site(file, line or 0)
    return Site(file, first, (column, last, end_column))


def _rank(code: CodeType, offset: int) -> tuple[str, int, int] | None:
    on_line: list[dis.Instruction] = []
    for instruction in dis.get_instructions(code):
        if instruction.starts_line and instruction.offset > offset:
            break
        on_line = [instruction] if instruction.starts_line else [*on_line, instruction]
    kinds = {instruction.offset: _kind_of(instruction.opname) for instruction in on_line}
    kind = kinds.get(offset)
    alike = [position for position, other in kinds.items() if other == kind]
    return (kind, alike.index(offset), len(alike)) if kind else None


def _kind_of(opname: str) -> str:
    if opname.endswith("_SUBSCR"):
        return "Subscript"
    kinds = {"CALL": "Call", "BINARY": "BinOp", "INPLACE": "AugAssign", "COMPARE": "Compare"}
    return kinds.get(opname.partition("_")[0], "")
