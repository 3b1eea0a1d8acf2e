"""Keeps a large project's assessments on disk between runs of `check`.

The file lives in the user's own cache folder, so a project cannot bring one along. An assessment is
used only while all that it was made from is unchanged, torchsleuth and its rules included.
"""

from __future__ import annotations

import hashlib
import io
import os
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs

from torchsleuth import findings
from torchsleuth.engine.assessments import Assessment, Entry
from torchsleuth.engine.liveness.census import Census
from torchsleuth.engine.registry import Registry
from torchsleuth.probe.storage import replacing
from torchsleuth.source.units import Unit

_MOST_PROJECTS = 16
_PLAIN_DATA = (
    *(Assessment, Entry, Census, Unit),
    *(findings.Problem, findings.Finding, findings.Location),
    *(findings.Related, findings.Evidence, findings.Stop, findings.Fix, findings.Edit),
)


class AssessmentCache:
    """The cache file of one project. If it is damaged or unwritable, checks start afresh."""

    def __init__(self, root: Path, registry: Registry) -> None:
        self._name = _digest(os.fsencode(root)).decode()
        self._maker = os.fsencode("\n".join([sys.version, *_code_stamps(registry)]))

    def load(self) -> tuple[list[Assessment], Census | None]:
        with suppress(Exception):
            stamp, _, body = (_cache_folder() / self._name).read_bytes().partition(b"\n")
            if stamp == _digest(self._maker + body):
                assessments, census = _DataUnpickler(io.BytesIO(body)).load()
                return assessments, census
        return [], None

    def save(self, assessments: Iterable[Assessment], census: Census | None) -> None:
        body = pickle.dumps((list(assessments), census), pickle.HIGHEST_PROTOCOL)
        with suppress(OSError, RuntimeError):  # RuntimeError means that there is no home folder.
            folder = _cache_folder()
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(str(folder / self._name)) as file:
                file.write(_digest(self._maker + body) + b"\n" + body)
            for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-_MOST_PROJECTS]:
                old.unlink()


class _DataUnpickler(pickle.Unpickler):
    """Builds nothing but assessments and their parts, so that no file can run code."""

    def find_class(self, module_name: str, global_name: str) -> type:
        for kind in _PLAIN_DATA:
            if (kind.__module__, kind.__name__) == (module_name, global_name):
                return kind
        raise pickle.UnpicklingError(f"{module_name}.{global_name} is no part of an assessment")


def _cache_folder() -> Path:
    return platformdirs.user_cache_path("torchsleuth", appauthor=False)


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).hexdigest().encode()


def _code_stamps(registry: Registry) -> Iterator[str]:
    """The size and time of each file of torchsleuth and its rules.

    A version number would miss edits to a rule under development.
    """
    packages = {type(rule).__module__.partition(".")[0] for rule in registry.rules.values()}
    for name in sorted({"torchsleuth", *packages}):
        module = sys.modules[name]
        for place in getattr(module, "__path__", None) or [module.__file__]:
            for file in sorted(_python_files(place)):
                status = os.stat(file)
                yield f"{file} {status.st_size} {status.st_mtime_ns}"


def _python_files(place: str) -> Iterator[str]:
    if os.path.isfile(place):
        yield place
    for folder, subfolders, names in os.walk(place):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        yield from (os.path.join(folder, name) for name in names if name.endswith(".py"))
