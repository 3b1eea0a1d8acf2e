"""Gives the scratch folder a short alias, for the sake of the sockets in it.

A socket's path is limited to 104 bytes, and macOS's temporary folder alone takes over half.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

_SUFFIX = ".short"
# This leaves room for the sockets of `multiprocessing`, which loaders' workers send tensors by.
_LONGEST = 48


@contextlib.contextmanager
def giving_short_name(scratch: str) -> Iterator[None]:
    """Puts only a link in /tmp, so the files stay on the disk that the user chose."""
    link = f"/tmp/sleuth{os.urandom(6).hex()}"
    with contextlib.ExitStack() as cleanup:
        if os.name != "nt" and len(os.fsencode(scratch)) > _LONGEST:
            with contextlib.suppress(OSError):
                for target, name in ((scratch, link), (link, scratch + _SUFFIX)):
                    os.symlink(target, name)
                    cleanup.callback(_remove, name)
        yield


def short_name(scratch: str) -> str:
    try:
        return os.readlink(scratch + _SUFFIX)
    except OSError:
        return scratch


def temporary_folder(scratch: str) -> str:
    return os.path.join(short_name(scratch), "tmp")


def _remove(link: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(link)
