"""Sees the calls of a torch without function modes, by wrapping its functions and methods."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch

from .patching import Patches, wrapping

_ATTRIBUTES = ("device", "is_cuda", "grad", "data")
_LEFT_ALONE = {
    *("__new__", "__init__", "__hash__", "__dir__", "__torch_function__", "__init_subclass__"),
    *("__subclasshook__", "__len__", "__iter__", "__setstate__", "_make_subclass", "__class__"),
    *("dim", "size", "numel", "stride", "has_torch_function", "handle_torch_function"),
}
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu", "lstm_cell", "gru_cell")
_PACKING = ("_pack_padded_sequence", "_pad_packed_sequence")

# Positions in CPython's type object and its table of sequence methods, in words.
_SEQUENCE_METHODS, _SEQUENCE_ITEM = 13, 3


class _Local(threading.local):
    busy = False


class _State:
    dispatch: Any = None


_local = _Local()
_patches = Patches()


def engage(dispatch: Any, patches: Patches) -> None:
    _State.dispatch = dispatch
    _wrap_all()
    for name in ("script", "trace"):
        patches.wrap(torch.jit, name, _compile_unwrapped)


def disengage() -> None:
    _patches.undo()
    _deny_being_a_sequence(torch.Tensor)


def _deny_being_a_sequence(kind: Any) -> None:
    """Clears the C slot that assigning `__getitem__` fills.

    With that slot set, torch takes an index tensor for a sequence and reads it as a tuple.
    """
    words = ctypes.POINTER(ctypes.c_void_p)
    methods = ctypes.cast(id(kind), words)[_SEQUENCE_METHODS]
    ctypes.cast(methods, words)[_SEQUENCE_ITEM] = None
    for subclass in kind.__subclasses__():
        _deny_being_a_sequence(subclass)


@contextlib.contextmanager
def _being(busy: bool) -> Iterator[None]:
    before, _local.busy = _local.busy, busy
    try:
        yield
    finally:
        _local.busy = before


suspended = functools.partial(_being, True)
resumed = functools.partial(_being, False)


def _call(original: Any, *args: Any, **kwargs: Any) -> Any:
    if _local.busy:
        return original(*args, **kwargs)
    _local.busy = True
    try:
        return _State.dispatch(original, args, kwargs)
    finally:
        _local.busy = False


def _wrap_all() -> None:
    functional = torch.nn.functional
    public = {*dir(torch._C._VariableFunctions), *torch.functional.__all__}
    for owner, names in (
        (torch, public),
        (functional, [name for name in vars(functional) if not name.startswith("_")]),
        (torch._VF, _RECURRENT + _PACKING),
        (torch.autograd, ("backward", "grad")),
        (torch.nn.utils.rnn, ("pad_sequence",)),
    ):
        for name in set(names) - _LEFT_ALONE:
            if isinstance(getattr(owner, name, None), (BuiltinFunctionType, FunctionType)):
                _patches.wrap(owner, name, _call)
    for name in {*vars(torch._C._TensorBase), *vars(torch.Tensor)} - _LEFT_ALONE:
        if callable(getattr(torch.Tensor, name)):
            _patches.wrap(torch.Tensor, name, _call)
    for name in _ATTRIBUTES:
        member = getattr(torch.Tensor, name)
        accessors = (member.__get__, member.__set__, member.__delete__)
        read, write, delete = (wrapping(accessor, _call) for accessor in accessors)
        _patches.set(torch.Tensor, name, property(read, write, delete))
    _deny_being_a_sequence(torch.Tensor)


def _compile_unwrapped(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Removes the wrappers while TorchScript compiles, as it recognises functions by identity."""
    if not _patches:
        return original(*args, **kwargs)
    disengage()
    try:
        return original(*args, **kwargs)
    finally:
        _wrap_all()
