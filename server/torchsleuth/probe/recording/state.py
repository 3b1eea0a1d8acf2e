"""Which of a program's values make up its state, and where they are reached from."""

from __future__ import annotations

import enum
import functools
import os
import sys
from collections import deque
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any, Callable

from ..project import Project, callers
from ..tracking import randomness
from ..tracking.importing import FRAMEWORK_LOOPS

_ATOMS = (type(None), bool, int, float, complex, str, bytes, range, slice)
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_PLAIN_HOLDERS = {"Namespace", "SimpleNamespace"}
# Libraries whose objects stand for things outside the process, or hold data that never changes.
_FOREIGN = (
    "PIL", "accelerate.state", "clearml", "comet_ml", "datasets", "h5py", "hydra", "loguru",
    "matplotlib", "mlflow", "neptune", "omegaconf", "pandas", "pyarrow", "rich", "scipy",
    "tensorboard", "tensorboardX", "tokenizers", "torch._dynamo", "torch.distributed", "torch.fx",
    "torch.jit", "torch.profiler", "torch.utils.tensorboard", "tqdm", "wandb",
    "_torchsleuth_probe",
)  # fmt: skip


@functools.lru_cache(maxsize=4096)
def _category(kind: type) -> str:
    """How values of a type are kept. Those that are `opaque` are left as the replay made them."""
    torch: Any = sys.modules["torch"]
    module = str(kind.__module__)
    if kind in _ATOMS or kind in (torch.dtype, torch.Size):
        return "atom"
    if kind in (torch.Tensor, torch.nn.Parameter):
        return "tensor"
    if randomness.is_generator(kind):
        return "generator"
    if module == "numpy":
        # The others include `memmap`, which may stand for more data than the machine has memory.
        is_scalar = any(base.__name__ == "generic" for base in kind.__mro__)
        return "array" if kind.__name__ == "ndarray" else "atom" if is_scalar else "opaque"
    if issubclass(kind, torch.utils.data.dataloader._BaseDataLoaderIter):
        return "loader"
    for bases, name in (
        (enum.Enum, "enum"),
        ((list, tuple, deque), "sequence"),
        (dict, "mapping"),
        (set, "set"),
        ((type, ModuleType, torch.Tensor), "opaque"),
    ):
        if issubclass(kind, bases):
            return name
    is_foreign = any(module == name or module.startswith(name + ".") for name in _FOREIGN)
    if issubclass(kind, torch.nn.Module) or kind.__name__ in _PLAIN_HOLDERS:
        return "object"
    if is_foreign or _is_standard(module) or not getattr(kind, "__dictoffset__", 0):
        return "iterator" if hasattr(kind, "__next__") else "opaque"
    return "object"


category: Callable[[Any], str] = _category


def _is_standard(name: str) -> bool:
    if name == "__main__":
        return False
    file = getattr(sys.modules.get(name), "__file__", None)
    return file is None or (file.startswith(_STANDARD_LIBRARY) and "-packages" not in file)


def attributes(value: Any) -> dict[str, Any]:
    """An object's own state, in the order in which it must be restored."""
    found = vars(value)
    if type(value).__module__.startswith(("torch.nn.parallel", "torch._dynamo", "torch.jit")):
        # The rest of a wrapper mirrors native objects that a new process builds for itself.
        return {name: found[name] for name in ("training", "_modules") if name in found}
    kept = {k: v for k, v in found.items() if "hook" not in k and not k.startswith("_torchsleuth")}
    if "param_groups" in kept and "state" in kept:
        # An optimizer's state is keyed by the parameters in its groups.
        kept["state"] = kept.pop("state")
    return kept


def scopes(project: Project) -> Iterator[tuple[str, FrameType | None, dict[str, Any]]]:
    """The running functions' variables and the modules' globals, under names that last."""
    seen: dict[str, int] = {}
    for frame in callers(sys._getframe()):
        module = frame.f_globals.get("__name__")
        path = module if module in FRAMEWORK_LOOPS else project.relative(frame.f_code.co_filename)
        if path and frame.f_code.co_name != "<module>":
            name = f"{path}:{frame.f_code.co_name}"
            seen[name] = seen.get(name, 0) + 1
            yield f"{name}:{seen[name]}", frame, variables(frame)
    for path, namespace in project.modules().items():
        yield path, None, namespace


def variables(frame: FrameType) -> dict[str, Any]:
    live = frame.f_locals
    found = dict(live)
    # Through Python 3.12 the frame caches this dict, which would keep deleted tensors alive.
    # More references mean that the program holds it too, from `locals()`.
    if type(live) is dict and live is not frame.f_globals and sys.getrefcount(live) <= 3:
        code = frame.f_code
        # What else is in there was put by `exec`, and is kept nowhere else.
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            live.pop(name, None)
    return found
