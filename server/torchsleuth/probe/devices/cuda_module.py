"""A `torch.cuda` that answers without a GPU."""

from __future__ import annotations

import contextlib
import sys
import time
from collections import defaultdict
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from ..interception import Patches, calls, is_own_file
from .demands import insists_on_gpu
from .placement import CPU, Placement, calling_frame, calling_module

_MEMORY = 16 << 30
_RELEASE = "12.1"
_PROPERTIES = SimpleNamespace(
    name="Simulated CUDA device",
    major=8,
    minor=0,
    total_memory=_MEMORY,
    multi_processor_count=1,
    warp_size=32,
)
_DO_NOTHING = (
    *("synchronize", "empty_cache", "ipc_collect", "reset_peak_memory_stats", "set_stream"),
    *("reset_max_memory_allocated", "reset_max_memory_cached", "reset_accumulated_memory_stats"),
    *("set_per_process_memory_fraction", "set_rng_state", "set_rng_state_all"),
    *("set_sync_debug_mode", "empty_host_cache"),
)
_COUNTERS = (
    *("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"),
    *("memory_cached", "max_memory_cached", "utilization", "initial_seed"),
)
_ACCELERATOR_NAMES = {
    "current_device": ("current_device_index", "current_device_idx"),
    "set_device": ("set_device_index", "set_device_idx"),
    "device": ("device_index",),
    "mem_get_info": ("get_memory_info",),
    "get_device_capability": (),
}
_LEGACY_TYPES = (
    "Float",
    "Double",
    "Half",
    "BFloat16",
    "Long",
    "Int",
    "Short",
    "Char",
    "Byte",
    "Bool",
)


class _Idle:
    """A stream or an event. CPU work is synchronous, so there is never anything to wait for."""

    cuda_stream = 0
    device = torch.device("cuda", 0)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._time = time.perf_counter()

    def record(self, *args: Any) -> None:
        self._time = time.perf_counter()

    def record_event(self, event: Any = None) -> Any:
        return event or _Idle()

    def elapsed_time(self, end: _Idle) -> float:
        return (end._time - self._time) * 1000

    def query(self) -> bool:
        return True

    def wait(self, *args: Any) -> None:
        return None

    def __enter__(self) -> _Idle:
        return self

    synchronize = wait_stream = wait_event = __exit__ = wait


def _is_available(placement: Placement) -> bool:
    # torch itself is told that there is no GPU, so that it keeps to its CPU code.
    if calling_module().partition(".")[0] == "torch":
        return False
    caller = calling_frame()
    if not placement.claims_gpu and insists_on_gpu(caller.f_code.co_filename, caller.f_lineno):
        placement.initialize()
        return True
    return placement.claims_gpu


def _device_count(placement: Placement) -> int:
    """Programs get 1, as they divide by it. Libraries treat it as `is_available`, and may get 0."""
    is_library = "-packages" in calling_frame().f_code.co_filename
    is_torch = calling_module().partition(".")[0] == "torch"
    return int((placement.claims_gpu or not is_library) and not is_torch)


def replace(placement: Placement, patches: Patches) -> None:
    def index_of(device: Any) -> int:
        name = placement.resolve(device) or ""
        return int(name.partition(":")[2]) if name.startswith("cuda:") else -1

    def set_device(device: Any) -> None:
        if index_of(device) >= 0:
            placement.initialize()
            placement.current_index = index_of(device)

    class Selected:
        def __init__(self, device: Any) -> None:
            self.idx = index_of(getattr(device, "device", device))

        def __enter__(self) -> None:
            self._before = placement.current_index
            placement.current_index = self.idx if self.idx >= 0 else self._before

        def __exit__(self, *details: object) -> None:
            placement.current_index = self._before

    def random_state(*args: Any, **kwargs: Any) -> Any:
        return torch.zeros(16, dtype=torch.uint8, device=CPU)

    answers = {
        **dict.fromkeys(_DO_NOTHING),
        **dict.fromkeys(_COUNTERS, 0),
        "get_device_name": _PROPERTIES.name,
        "get_device_capability": (_PROPERTIES.major, _PROPERTIES.minor),
        "get_device_properties": _PROPERTIES,
        "mem_get_info": (_MEMORY, _MEMORY),
        "memory_stats": defaultdict(int),
        "memory_summary": "",
        "list_gpu_processes": "",
        "is_bf16_supported": True,
    }
    members = {
        **{name: _answering(answer) for name, answer in answers.items()},
        **{f"{name}Tensor": _legacy_type(name, placement) for name in _LEGACY_TYPES},
        **dict.fromkeys(("Stream", "Event", "current_stream", "default_stream"), _Idle),
        "is_available": lambda: _is_available(placement),
        "device_count": lambda: _device_count(placement),
        "current_device": lambda: placement.current_index,
        "init": placement.initialize,
        "set_device": set_device,
        "device": Selected,
        "device_of": Selected,
        "stream": lambda stream: contextlib.nullcontext(),
        # CUDA is reported as initialized only in a capture, since callers check that first.
        **dict.fromkeys(
            ("is_initialized", "is_current_stream_capturing"), lambda: placement.is_capturing
        ),
        "get_rng_state": random_state,
        "get_rng_state_all": lambda: [random_state()] * int(placement.claims_gpu),
    }
    for name, member in members.items():
        for module in (torch.cuda, torch.cuda.random, torch.cuda.memory):
            patches.set(module, name, member)
    for name in ("range_push", "range_pop", "mark"):
        patches.set(torch.cuda.nvtx, name, _answering(None))
    patches.set(torch.Tensor, "record_stream", _answering(None))
    for name in ("Stream", "Event"):
        patches.set(torch, name, _Idle)
    for name in ("start", "stop"):
        patches.set(torch.cuda.profiler, name, _answering(None))
    for name in ("_record_memory_history", "_dump_snapshot"):
        patches.set(torch.cuda.memory, name, _answering(None))
    _replace_accelerator(members, patches)
    _replace_version(placement, patches)


def _replace_version(placement: Placement, patches: Patches) -> None:
    """Has `torch.version` name a CUDA release, except to libraries, which would load it."""
    if not placement.claims_gpu or torch.version.cuda is not None:
        return

    def missing(name: str) -> str | None:
        if name != "cuda":
            raise AttributeError(f"module 'torch.version' has no attribute {name!r}")
        caller = sys._getframe(1)
        package = str(caller.f_globals.get("__name__")).partition(".")[0]
        is_library = "-packages" in caller.f_code.co_filename or package == "torch"
        return None if is_library or is_own_file(caller.f_code.co_filename) else _RELEASE

    version = ModuleType("torch.version")
    vars(version).update(vars(torch.version), __getattr__=missing)
    del vars(version)["cuda"]
    patches.set(torch, "version", version)


def _replace_accelerator(members: dict[str, Any], patches: Patches) -> None:
    accelerator = getattr(torch, "accelerator", None)

    def current_accelerator(check_available: bool = False) -> Any:
        return torch.device("cuda") if members["is_available"]() else None

    for name, member in members.items():
        for spelling in _ACCELERATOR_NAMES.get(name, (name,)):
            patches.set(accelerator, spelling, member)
    patches.set(accelerator, "current_accelerator", current_accelerator)


def _answering(answer: Any) -> Any:
    return lambda *args, **kwargs: answer


def _legacy_type(name: str, placement: Placement) -> Any:
    """A stand-in for `torch.cuda.FloatTensor` or one of its kin."""
    on_cpu = getattr(torch, f"{name}Tensor")

    class LegacyType(type):
        def __call__(cls, *args: Any, device: Any = None) -> Any:
            return on_cpu(*args).cuda(device)

        def __instancecheck__(cls, instance: Any) -> bool:
            with calls.unobserved():
                matches = isinstance(instance, on_cpu)
                return matches and (not placement.simulated or placement.of(instance) != CPU)

    members = {"__module__": "torch.cuda", "dtype": on_cpu.dtype, "is_cuda": True}
    return LegacyType(f"{name}Tensor", (), members)
