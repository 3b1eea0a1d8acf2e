"""Gymnasium's environments, and those of Gym from 0.26, which has the same interface."""

from __future__ import annotations

from typing import NamedTuple

from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.values import (
    ANY_RANGE,
    ANY_SHAPE,
    NO_GRAD,
    TRUE,
    Device,
    DType,
    Instance,
    Number,
    Sequence,
    Shape,
    Tensor,
    Unknown,
    Value,
)
from torchsleuth.source.values.modules import OPAQUE
from torchsleuth.source.workspace import Workspace

_ENV = "gymnasium.Env"
_OBSERVATION = "<observation>"
_PACKAGES = ("gymnasium", "gym")
_FIVE_RESULTS = (0, 26)


class _Task(NamedTuple):
    dtype: str
    width: int | None = None
    actions: int | None = None


_MUJOCO = (
    *("Ant", "HalfCheetah", "Hopper", "Humanoid", "HumanoidStandup", "InvertedPendulum"),
    *("InvertedDoublePendulum", "Pusher", "Reacher", "Swimmer", "Walker2d"),
)
_TASKS = {
    "CartPole": _Task("float32", 4, 2),
    "MountainCar": _Task("float32", 2, 3),
    "MountainCarContinuous": _Task("float32", 2),
    "Acrobot": _Task("float32", 6, 3),
    "Pendulum": _Task("float32", 3),
    "LunarLander": _Task("float32", 8, 4),
    "LunarLanderContinuous": _Task("float32", 8),
    "BipedalWalker": _Task("float32", 24),
    **dict.fromkeys(_MUJOCO, _Task("float64")),
}
_WRAPPERS = (
    *("TimeLimit", "RecordEpisodeStatistics", "RecordVideo", "ClipAction", "RescaleAction"),
    *("NormalizeReward", "NormalizeObservation", "FlattenObservation", "AtariPreprocessing"),
    *("FrameStack", "FrameStackObservation", "ResizeObservation"),
    *("GrayScaleObservation", "GrayscaleObservation"),
)


@builtin(*(f"{package}.make" for package in _PACKAGES), signature="id")
def _make(call: Invocation) -> Value | None:
    reader = call.machine.reader
    if call.name == "gym.make" and (reader.ask(Workspace.version, "gym") or ()) < _FIVE_RESULTS:
        return None
    task = _TASKS.get((call.text("id") or "").partition("-v")[0])
    # The project registers its own environments, which may return anything.
    if task is None and reader.ask(Workspace.mentioning, "entry_point="):
        return None
    env = _opaque(call, _ENV)
    if task and call.operands.keys() <= {"id", "render_mode"} and not call.arguments.open:
        _describe(call, env, task)
    return env


def _describe(call: Invocation, env: Instance, task: _Task) -> None:
    origins = (*call.value("id").origins, call.origin)
    width = Number(task.width, origins) if task.width else None
    shape, dtype = Shape((width,)) if width else ANY_SHAPE, DType(task.dtype, origins)
    cpu = Device("cpu", None, origins)
    observation = Tensor(shape, dtype, cpu, ANY_RANGE, NO_GRAD, origins=origins, library="numpy")
    env.attributes[_OBSERVATION] = observation
    if width:
        env.attributes["observation_space"] = space = _opaque(call, "gymnasium.spaces.Box")
        space.attributes["shape"] = Sequence.of([width])
    if task.actions:
        env.attributes["action_space"] = space = _opaque(call, "gymnasium.spaces.Discrete")
        space.attributes["n"] = Number(task.actions, origins)


@builtin(*(f"{p}.wrappers.{name}" for p in _PACKAGES for name in _WRAPPERS), signature="env")
def _wrap(call: Invocation) -> Value | None:
    inner = call.value("env")
    return _opaque(call, _ENV) if type(inner) is Instance and inner.kinds == (_ENV,) else None


@builtin(f"{_ENV}.unwrapped", attribute=True)
def _unwrapped(call: Invocation) -> Value:
    """The wrappers that `make` puts around a known task change none of its results."""
    return call.receiver if _OBSERVATION in call.instance.attributes else Unknown()


def _opaque(call: Invocation, kind: str) -> Instance:
    instance = call.new(kind)
    instance.attributes[OPAQUE] = TRUE
    return instance


@builtin(f"{_ENV}.reset")
@builtin(f"{_ENV}.step", signature="action")
def _advance(call: Invocation) -> Value | None:
    """Models `reset` and `step`. A project's subclass is skipped: another base may define them."""
    if type(call.receiver) is not Instance or call.instance.cls is not None:
        return None
    known = call.instance.attributes.get(_OBSERVATION)
    observation = known.derive() if type(known) is Tensor else Unknown()
    rest = [Unknown() for _ in range(4 if call.word == "step" else 1)]
    result = Sequence.of([observation, *rest], origins=(call.origin,))
    call.record(call.name, result)
    return result
