"""Which of a program's values make up its state, and where they are reached from."""

from __future__ import annotations

import enum
import os
import sys
from collections import deque
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any

from .. import peeking
from ..project import Project, callers
from ..tracking import randomness
from ..tracking.importing import FRAMEWORK_LOOPS

_ATOMS = (type(None), bool, int, float, complex, str, bytes, range, slice)
_MOST_CLASSES = 4096
_IS_FUNCTION = 0x1
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_PLAIN_HOLDERS = {"Namespace", "SimpleNamespace"}
# Libraries whose objects are not saved: they represent external things or constant data.
_FOREIGN = (
    "PIL", "accelerate.state", "clearml", "comet_ml", "datasets", "h5py", "hydra", "loguru",
    "matplotlib", "mlflow", "neptune", "omegaconf", "pandas", "pyarrow", "rich", "scipy",
    "tensorboard", "tensorboardX", "tokenizers", "torch._dynamo", "torch.distributed", "torch.fx",
    "torch.jit", "torch.profiler", "torch.utils.tensorboard", "tqdm", "wandb",
    "_torchsleuth_probe",
)  # fmt: skip


# Keyed by `id`, as a metaclass can override hashing. Storing the class stops reuse of its `id`.
_categories: dict[int, tuple[str, type]] = {}


def category(kind: type) -> str:
    """How values of a type are kept. Those that are `opaque` are left as the replay made them."""
    known = _categories.get(id(kind))
    if known is None:
        if len(_categories) >= _MOST_CLASSES:
            _categories.clear()
        known = _categories[id(kind)] = (_category(kind), kind)
    return known[0]


def _category(kind: type) -> str:
    torch: Any = sys.modules["torch"]
    module, name = peeking.class_name(kind)
    if any(kind is atom for atom in (*_ATOMS, torch.dtype, torch.Size)):
        return "atom"
    if kind is torch.Tensor or kind is torch.nn.Parameter:
        return "tensor"
    if name == "DTensor" and module.startswith("torch.distributed"):
        return "shard"
    if randomness.is_generator(kind):
        return "generator"
    if module == "numpy":
        # Other NumPy types are left out. A `memmap` may be larger than the machine's memory.
        is_scalar = any(base.__name__ == "generic" for base in kind.__mro__) and name != "void"
        return "array" if name == "ndarray" else "atom" if is_scalar else "opaque"
    # Not `issubclass`, which would hash the class when it checks an abstract base.
    lineage = set(map(id, peeking.ancestors(kind)))
    for bases, found in (
        ((torch.utils.data.dataloader._BaseDataLoaderIter,), "loader"),
        ((enum.Enum,), "enum"),
        ((list, tuple, deque), "sequence"),
        ((dict,), "mapping"),
        ((set,), "set"),
        ((type, ModuleType, torch.Tensor), "opaque"),
        ((torch.nn.Module,), "object"),
    ):
        if lineage.intersection(map(id, bases)):
            return found
    if name not in _PLAIN_HOLDERS and (is_foreign(module) or not peeking.dict_reader(kind)):
        return "opaque" if peeking.inherited(kind, "__next__") is None else "iterator"
    return "object"


def is_foreign(module: str) -> bool:
    """Whether the module is in `_FOREIGN` or in the standard library."""
    if module == "__main__":
        return False
    if any(module == name or module.startswith(name + ".") for name in _FOREIGN):
        return True
    file = dict.get(peeking.instance_dict(sys.modules.get(module)), "__file__")
    return type(file) is not str or (file.startswith(_STANDARD_LIBRARY) and "-packages" not in file)


def attributes(value: Any) -> dict[str, Any]:
    """An object's own state, in the order in which it must be restored."""
    found = peeking.named(peeking.instance_dict(value))
    module = peeking.class_name(type(value))[0]
    if module.startswith(("torch.nn.parallel", "torch._dynamo", "torch.jit")):
        # A wrapper's other attributes mirror native objects, which a new process rebuilds.
        return {name: found[name] for name in ("training", "_modules") if name in found}
    kept = {k: v for k, v in found.items() if "hook" not in k and not k.startswith("_torchsleuth")}
    if "param_groups" in kept and "state" in kept:
        # An optimizer's `state` is keyed by the parameters in its groups, so it goes last.
        kept["state"] = kept.pop("state")
    return kept


def scopes(project: Project) -> Iterator[tuple[str, FrameType | None, dict[str, Any]]]:
    """Yields running functions' variables and modules' globals, named alike in every run."""
    seen: dict[str, int] = {}
    for frame in callers(sys._getframe()):
        module = dict.get(frame.f_globals, "__name__")
        path = module if module in FRAMEWORK_LOOPS else project.relative(frame.f_code.co_filename)
        # The variables of a class body or of `exec` may be a mapping of the program's own.
        if path and frame.f_code.co_flags & _IS_FUNCTION:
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
        # Only real variables are cleared. Other keys were set by `exec` and exist nowhere else.
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            live.pop(name, None)
    return found
