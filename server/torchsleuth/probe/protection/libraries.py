"""Redirects the paths given to libraries that write from native code, where there is no tracer."""

from __future__ import annotations

import functools
import os
from typing import Any, NamedTuple

from ..interception import Patches, after_import
from .operations import Operations

_USUAL_TEMPORARY = "TORCHSLEUTH_USUAL_TMPDIR"
# Caches that external compilers write to, and from which the results are loaded by path.
_CACHES = (
    *("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR"),
    *("CUDA_CACHE_PATH", "NUMBA_CACHE_DIR"),
)


class _PathArgument(NamedTuple):
    """`use` is `read`, `write` or `update`, or `by-mode` to decide by the next argument."""

    function: str
    position: int
    keyword: str
    use: str


_NATIVE = {
    "torch": (
        _PathArgument("save", 1, "f", "write"),
        _PathArgument("load", 0, "f", "read"),
        _PathArgument("serialization.save", 1, "f", "write"),
        _PathArgument("serialization.load", 0, "f", "read"),
        _PathArgument("_C.ScriptModule.save", 1, "filename", "write"),
        _PathArgument("_C.ScriptFunction.save", 1, "filename", "write"),
        _PathArgument("jit.load", 0, "f", "read"),
        _PathArgument("package.PackageExporter.__init__", 1, "f", "write"),
    ),
    "safetensors": (
        _PathArgument("serialize_file", 1, "filename", "write"),
        _PathArgument("safe_open", 0, "filename", "read"),
    ),
    "tokenizers": (
        _PathArgument("Tokenizer.save", 1, "path", "write"),
        _PathArgument("Tokenizer.from_file", 0, "path", "read"),
    ),
    # On Windows, `shutil.copy2` and `copytree` go through this.
    "_winapi": (
        _PathArgument("CopyFile2", 0, "existing_file_name", "read"),
        _PathArgument("CopyFile2", 1, "new_file_name", "write"),
        _PathArgument("CreateJunction", 1, "dst_path", "write"),
    ),
    "sqlite3": (
        _PathArgument("connect", 0, "database", "update"),
        _PathArgument("dbapi2.connect", 0, "database", "update"),
    ),
    "h5py": (_PathArgument("File.__init__", 1, "name", "by-mode"),),
    # `datasets` writes its cache from Python, and reads it back with these.
    "pyarrow": (
        _PathArgument("memory_map", 0, "path", "by-mode"),
        _PathArgument("input_stream", 0, "source", "read"),
    ),
    "cv2": (
        _PathArgument("imwrite", 0, "filename", "write"),
        _PathArgument("imread", 0, "filename", "read"),
    ),
}


def redirect_native_writers(operations: Operations) -> None:
    for library, arguments in _NATIVE.items():
        after_import(library, functools.partial(_redirect_library, operations, arguments))


def _redirect_library(
    operations: Operations, arguments: tuple[_PathArgument, ...], library: Any
) -> None:
    for argument in arguments:
        *owners, name = argument.function.split(".")
        owner = functools.reduce(lambda outer, part: getattr(outer, part, None), owners, library)
        try:
            Patches().wrap(owner, name, functools.partial(_call, operations, argument))
        except TypeError:
            continue  # A native class that cannot be patched. The kernel refuses its writes.


def _call(
    operations: Operations, argument: _PathArgument, original: Any, *args: Any, **kwargs: Any
) -> Any:
    use, position = argument.use, argument.position
    if use == "by-mode":
        mode = args[position + 1] if len(args) > position + 1 else kwargs.get("mode", "r")
        use = "read" if mode == "r" else "update"
    if len(args) > position:
        path = _translated(operations, args[position], use)
        args = (*args[:position], path, *args[position + 1 :])
    elif argument.keyword in kwargs:
        kwargs[argument.keyword] = _translated(operations, kwargs[argument.keyword], use)
    return original(*args, **kwargs)


def _translated(operations: Operations, path: Any, use: str) -> Any:
    if not isinstance(path, (str, os.PathLike)) or str(path).startswith((":memory:", "file::")):
        return path
    if str(path).startswith("file:"):
        return _translated_uri(operations, str(path))
    try:
        if use == "read":
            return operations.readable_path(path)
        return operations.writable_path(path, keep_contents=use == "update")
    except OSError:
        # Lets the library raise its own error, unless the real path would wrongly work.
        if use != "read" and os.fspath(path) and _really_exists(os.path.dirname(path)):
            raise
        if use == "read" and _really_exists(path):
            raise
        return path


def _translated_uri(operations: Operations, uri: str) -> str:
    from urllib.parse import urlsplit
    from urllib.request import pathname2url, url2pathname

    parts = urlsplit(uri)
    if "mode=memory" in parts.query:
        return uri
    use = "read" if "mode=ro" in parts.query else "update"
    return (
        f"file:{pathname2url(_translated(operations, url2pathname(parts.path), use))}?{parts.query}"
    )


def _really_exists(path: Any, access: Any = os.access) -> bool:
    return bool(access(path or os.curdir, os.F_OK))


def name_private_temporary_folder(private: str) -> str:
    """Points `TMPDIR` and compilers' caches at `private`, and returns the usual folder."""
    usual = os.environ.get("TMPDIR") or os.environ.get("TEMP") or "/tmp"
    os.environ["TMPDIR"] = private
    os.environ.update({name: os.path.join(private, name.lower()) for name in _CACHES})
    return os.environ.setdefault(_USUAL_TEMPORARY, usual)


def use_private_temporary_folder(private: str) -> None:
    """Puts new temporary files outside the overlay, so sockets and native code work on them.

    `tempfile.gettempdir()` stays as it was, since programs keep data under it by name.
    """
    usual = name_private_temporary_folder(private)

    def choose_folder(original: Any, prefix: Any, suffix: Any, folder: Any) -> Any:
        if folder is None:
            folder = os.fsencode(private) if bytes in (type(prefix), type(suffix)) else private
        return original(prefix, suffix, folder)

    def choose_name(original: Any, suffix: str = "", prefix: str = "tmp", dir: Any = None) -> Any:
        return original(suffix, prefix, private if dir is None else dir)

    def adjust(tempfile: Any) -> None:
        tempfile.tempdir = usual
        Patches().wrap(tempfile, "_sanitize_params", choose_folder)
        Patches().wrap(tempfile, "mktemp", choose_name)

    after_import("tempfile", adjust)
