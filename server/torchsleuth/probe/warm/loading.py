"""Imports libraries ahead of the program, as the program would have found them."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ..collecting import making_lasting_objects
from ..project import Project
from ..rehearsing.pacing.rewriting import FRAMEWORKS, prepare_framework
from ..resuming.needs import loaded_modules
from ..tracking.importing import Importer

_PROBE = __name__.partition(".")[0]
# Creating an optimizer imports dynamo, which takes as long as torch itself.
_USUAL = ("torch", "torch._dynamo", f"{_PROBE}.trials.trial", f"{_PROBE}.devices.stand_in")
# Dynamo is off as in any replay. Checking for a GPU without NVML would break CUDA in every fork.
_VARIABLES = {"TORCHDYNAMO_DISABLE": "1", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}


def load(
    root: str, modules: Mapping[str, str], variables: Mapping[str, str], is_rehearsal: bool
) -> str | None:
    """Imports the failed run's libraries. Returns why a fork would differ, or None."""
    project = Project(root)
    # The frameworks' loops are rewritten as they are imported.
    importer = Importer(project, lambda path, source: None, lambda path, tree: None)
    if is_rehearsal:
        importer.frameworks, importer.after_prepare = FRAMEWORKS, prepare_framework
    importer.install()
    with _as_in_program({**variables, **_VARIABLES}), making_lasting_objects():
        libraries = [name for name in modules if not project.relative(modules[name])]
        for name in (*_USUAL, *libraries):
            with contextlib.suppress(Exception, SystemExit):
                if name not in sys.modules and (name in _USUAL or _is_found(name, modules)):
                    import_module(name)
    sys.meta_path.remove(importer)
    return _difference(project, modules)


def _is_found(name: str, modules: Mapping[str, str]) -> bool:
    """False if the program had changed `sys.path` to find another package of that name."""
    package = name.partition(".")[0]
    spec = None if package in sys.modules else find_spec(package)
    return package in sys.modules or (spec is not None and spec.origin == modules.get(package))


@contextlib.contextmanager
def _as_in_program(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    # Python 3.7 has not set `sys.argv` yet.
    sys.argv = getattr(sys, "argv", [""])
    yield
    for name, value in before.items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})


def _difference(project: Project, modules: Mapping[str, str]) -> str | None:
    for name, file in loaded_modules().items():
        is_ours = name.partition(".")[0] in (_PROBE, "sitecustomize")
        if not is_ours and (modules.get(name, file) != file or project.relative(file)):
            return f"the program has its own {name}"
    torch: Any = sys.modules.get("torch")
    if torch is None or torch.cuda.is_initialized():
        return "torch is missing, or has started CUDA"
    return "a library has started a thread" if threading.active_count() > 1 else None
