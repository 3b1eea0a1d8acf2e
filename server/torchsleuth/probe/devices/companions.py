"""The parts of torch that deal with CUDA other than through operations on tensors."""

from __future__ import annotations

import functools
from typing import Any

import torch

from ..interception import Patches, after_import, calls
from ..interception.tensors import tensors_in
from .placement import CPU, Placement, is_cuda


def adapt(placement: Placement, patches: Patches) -> None:
    _adapt_checkpoints(placement, patches)
    _adapt_default_type(placement, patches)
    # A program may allow only GPU kernels for attention, so the math kernel is kept enabled.
    patches.wrap(torch._C, "_set_sdp_use_math", lambda original, enabled: original(True))
    if placement.simulated:
        _adapt_loaders(patches)
        _adapt_unseen_results(placement, patches)
        patches.set(torch.nn.RNNBase, "flatten_parameters", lambda module: None)
        # Hugging Face would replace layers with GPU binaries from its hub.
        after_import("kernels", lambda hub: patches.set(hub, "kernelize", lambda model, **_: model))


def _untyped(storage: Any) -> Any:
    return getattr(storage, "_untyped_storage", storage)


def _adapt_checkpoints(placement: Placement, patches: Patches) -> None:
    def location_of(storage: Any) -> str | None:
        return placement.of_storage(_untyped(storage))

    def restore(storage: Any, location: Any) -> Any:
        device = placement.resolve(location)
        if not is_cuda(device):
            return None
        placement.initialize()
        placement.put_storage(_untyped(storage), device)
        return storage

    def move(storage: Any, device: Any = None, *args: Any, **kwargs: Any) -> Any:
        return restore(storage, "cuda" if device is None else device)

    def load_script(
        original: Any, f: Any, map_location: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if not is_cuda(placement.resolve(map_location)):
            return original(f, map_location, *args, **kwargs)
        return original(f, CPU, *args, **kwargs).to(map_location)

    patches.wrap(torch.jit, "load", load_script)
    registry = torch.serialization._package_registry
    patches.set(torch.serialization, "_package_registry", [(0, location_of, restore), *registry])
    for kind in ("_StorageBase", "TypedStorage"):
        patches.set(getattr(torch.storage, kind, None), "cuda", move)


def _adapt_default_type(placement: Placement, patches: Patches) -> None:
    def set_default(original: Any, kind: Any) -> None:
        name = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
        placement.default = placement.resolve("cuda") if ".cuda." in name else None
        original(name.replace(".cuda.", ".") if placement.default else kind)
        if placement.default and placement.simulated and "__new__" not in vars(torch.Tensor):
            patches.wrap(torch.Tensor, "__new__", construct)

    def construct(original: Any, kind: Any, *args: Any, **kwargs: Any) -> Any:
        """Places `torch.Tensor(...)` by the default type, as that call is not intercepted."""
        tensor = original(kind, *args, **kwargs)
        if not (args and isinstance(args[0], torch.Tensor)):
            with calls.unobserved():
                placement.put(tensor, placement.default)
        return tensor

    patches.wrap(torch, "set_default_tensor_type", set_default)


def _adapt_loaders(patches: Patches) -> None:
    data = torch.utils.data

    def start(original: Any, iterator: Any, loader: Any) -> None:
        iterator._pins_batches = wanted = loader.pin_memory
        vars(loader)["pin_memory"] = False
        try:
            original(iterator, loader)
        finally:
            vars(loader)["pin_memory"] = wanted

    def draw(original: Any, iterator: Any) -> Any:
        batch = original(iterator)
        pins = getattr(iterator, "_pins_batches", False)
        return data._utils.pin_memory.pin_memory(batch) if pins else batch

    patches.wrap(data.dataloader._BaseDataLoaderIter, "__init__", start)
    patches.wrap(data.dataloader._BaseDataLoaderIter, "__next__", draw)


def _adapt_unseen_results(placement: Placement, patches: Patches) -> None:
    """Places tensors that no intercepted call makes: TorchScript results and hooks' gradients."""

    def place(made: Any, device: str | None) -> None:
        with calls.unobserved():
            for tensor in tensors_in(made):
                placement.put(tensor, device)

    def first_device(tensors: Any) -> str | None:
        with calls.unobserved():
            return next(filter(None, map(placement.pretended, tensors)), None)

    def run_unseen(original: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        place([result], first_device(tensors_in([args, list(kwargs.values())])))
        return result

    def register(original: Any, module: Any, hook: Any, *args: Any, **kwargs: Any) -> Any:
        def place_gradients(owner: Any, *gradients: Any) -> Any:
            weights = list(owner.parameters())
            usual = placement.resolve("cuda") if placement.initialized else None
            place(gradients, first_device(weights) if weights else usual)
            return hook(owner, *gradients)

        return original(module, functools.wraps(hook)(place_gradients), *args, **kwargs)

    for kind in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        patches.wrap(kind, "__call__", run_unseen)
    patches.wrap(getattr(torch._C, "_nested", None), "nested_tensor", run_unseen)
    for kind in ("backward_hook", "full_backward_hook", "full_backward_pre_hook"):
        patches.wrap(torch.nn.Module, f"register_{kind}", register)
