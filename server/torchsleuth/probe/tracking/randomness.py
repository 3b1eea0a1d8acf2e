"""Gives an unseeded run a seed that can be recorded, and reads and sets random generators."""

from __future__ import annotations

import _random
import os
import sys
from collections.abc import Mapping
from typing import Any

from .. import peeking
from ..interception import after_import
from ..interception.capture import is_capturing_graph
from ..project import Project

_GENERATORS = {
    ("random", "Random"), ("numpy", "RandomState"), ("numpy", "Generator"), ("torch", "Generator"),
}  # fmt: skip
_PYTHON_STATE_VERSION = 3


class Seeding:
    """Seeds each library as it is imported, so the program's own seeding still comes later."""

    def __init__(self, seed: int, project: Project) -> None:
        self._seed, self._project = seed, project
        self._process = os.getpid()
        self._handed_out = 0

    def install(self) -> None:
        after_import("random", self._seed_python)
        after_import("numpy.random", self._seed_numpy)
        after_import("torch", lambda torch: torch.manual_seed(self._fresh("torch")))

    def _fresh(self, purpose: str, bits: int = 63) -> int:
        from hashlib import sha256

        # A forked worker must not repeat its siblings' numbers.
        is_forked = os.getpid() != self._process
        data = os.urandom(32) if is_forked else sha256(f"{self._seed}{purpose}".encode()).digest()
        return int.from_bytes(data, "big") >> (256 - bits)

    def _next(self, bits: int) -> int:
        self._handed_out += 1
        return self._fresh(str(self._handed_out), bits)

    def _seed_python(self, random: Any) -> None:
        if not hasattr(random, "Random"):
            return
        random.seed(self._fresh("python"))
        original = random.Random.seed

        def seed(generator: Any, a: Any = None, version: int = 2) -> None:
            caller = sys._getframe(1)
            if caller.f_globals is vars(random):
                caller = caller.f_back or caller
            if a is None and self._project.relative(caller.f_code.co_filename):
                a = self._next(128)
            original(generator, a, version)

        random.Random.seed = seed
        random.seed = random.seed.__self__.seed

    def _seed_numpy(self, random: Any) -> None:
        random.seed(self._fresh("numpy", 32))
        # This is where `default_rng()` gets its entropy.
        if hasattr(getattr(random, "bit_generator", None), "randbits"):
            random.bit_generator.randbits = self._next


def is_generator(kind: type) -> bool:
    names = {_short_name(base) for base in peeking.ancestors(kind)}
    return bool(names & _GENERATORS) and ("random", "SystemRandom") not in names


def _short_name(kind: type) -> tuple[str, str]:
    module, name = peeking.class_name(kind)
    return module.partition(".")[0], name


def _library_class(value: Any) -> Any:
    """Returns the NumPy or torch base class, whose methods bypass any override by the program."""
    lineage = peeking.ancestors(type(value))
    return next(base for base in lineage if _short_name(base)[0] in ("numpy", "torch"))


def _bits(generator: Any) -> Any:
    """Returns the bit generator of a NumPy `Generator`, or None for any other kind."""
    field = peeking.inherited(_library_class(generator), "bit_generator")
    return None if field is None else field.__get__(generator)


def state_of(generator: Any) -> Any:
    if issubclass(type(generator), _random.Random):
        spare = dict.get(peeking.instance_dict(generator), "gauss_next")
        state = _random.Random.getstate(generator)
        return _PYTHON_STATE_VERSION, state, spare if type(spare) is float else None
    bits = _bits(generator)
    if bits is None:
        return _library_class(generator).get_state(generator)
    return _library_class(bits).state.__get__(bits)


def set_state(generator: Any, state: Any) -> None:
    if issubclass(type(generator), _random.Random):
        _random.Random.setstate(generator, state[1])
        peeking.instance_dict(generator)["gauss_next"] = state[2]
        return
    bits = _bits(generator)
    if bits is None:
        _library_class(generator).set_state(generator, state)
    else:
        _library_class(bits).state.__set__(bits, state)


def _global_generators() -> dict[Any, Any]:
    found: dict[Any, Any] = {}
    for key, module, name in (
        ("random", "random", "_inst"),
        ("numpy.random", "numpy.random.mtrand", "_rand"),
    ):
        if hasattr(sys.modules.get(module), name):
            found[key] = getattr(sys.modules[module], name)
    torch: Any = sys.modules.get("torch")
    # A signal handler can get here during torch's import, when using torch would crash.
    if hasattr(torch, "default_generator") and not getattr(torch.__spec__, "_initializing", False):
        found["torch"] = torch.default_generator
        generators = getattr(torch.cuda, "default_generators", ())
        if generators and torch.cuda.is_initialized() and not is_capturing_graph():
            found["cuda"] = generators[torch.cuda.current_device()]
    return found


def capture(own: Mapping[int, Any]) -> dict[Any, Any]:
    """The states of the libraries' generators and of `own`, which are keyed by recorded `id`."""
    try:
        return {key: state_of(item) for key, item in {**_global_generators(), **own}.items()}
    except Exception:
        # This runs inside the program's loops and must not raise, even if the device has crashed.
        return {}


def apply(states: Mapping[Any, Any], own: Mapping[int, Any]) -> None:
    for key, generator in {**_global_generators(), **own}.items():
        if key in states:
            set_state(generator, states[key])
