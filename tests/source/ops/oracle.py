"""Runs a program under real torch and NumPy, and holds what the analysis claims against it."""

import math
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from tests.source.ops.programs import IMPORTS

from torchsleuth.engine.engine import Engine
from torchsleuth.source.project import Project
from torchsleuth.source.values import DType, Mutable, Number, Sequence, Tensor, is_none

_SLACK = 1e-5


class Analysis(NamedTuple):
    values: dict
    conflicts: list
    operations: set


def analyze(program):
    project = Project(Path(__file__).parent, buffers={"case.py": IMPORTS + program}, paths=())
    facts = Engine().facts(project)
    assert not facts.problems
    assigned = {
        binding.name: binding.value for binding in facts.bindings("case.py") if binding.assigned
    }
    names = {operation.name for trace in facts.traces for operation in trace.operations}
    return Analysis(assigned, facts.conflicts(), names)


def run(program):
    """The program's variables, or the exception that ended it."""
    torch.manual_seed(0)
    np.random.seed(0)
    variables = {"hide": lambda value: value}
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            exec(IMPORTS + program, variables)
    except Exception as error:
        return error
    return variables


def false_claims(claimed, real):
    """What the abstract value says that is not true of the real one."""
    claimed = claimed.content if type(claimed) is Mutable else claimed
    if type(claimed) is Tensor:
        if not isinstance(real, torch.Tensor | np.ndarray | np.generic):
            return [] if claimed.presumed else [f"a tensor, but it is {type(real)}"]
        return [what for what, holds in _tensor_claims(claimed, real) if not holds]
    if type(claimed) is Number:
        is_number = isinstance(real, int | float | np.generic)
        return [] if is_number and _holds(claimed, real) else [f"{claimed}, but it is {real!r}"]
    if type(claimed) is Sequence:
        if not isinstance(real, tuple | list) or not _holds(claimed.length, len(real)):
            return [f"{claimed.length} items, but it is {real!r}"]
        items = (*claimed.items, *[claimed.rest] * (len(real) - len(claimed.items)))
        return [claim for pair in zip(items, real, strict=True) for claim in false_claims(*pair)]
    if type(claimed) is DType:
        return [] if str(real).endswith(claimed.name) else [f"{claimed.name}, but it is {real}"]
    return [f"None, but it is {real!r}"] if is_none(claimed) and real is not None else []


def _holds(number, real):
    return number.low - _SLACK <= real <= number.high + _SLACK or math.isnan(real)


def _tensor_claims(claimed, real):
    is_torch = isinstance(real, torch.Tensor)
    yield f"library {claimed.library}", claimed.presumed or is_torch == (claimed.library == "torch")
    dims, shape = claimed.shape.dims, tuple(real.shape)
    has_rank = len(shape) >= len(dims) if claimed.shape.open else len(shape) == len(dims)
    yield (
        f"shape {claimed.shape}, not {shape}",
        has_rank and all(map(_holds, dims[::-1], shape[::-1])),
    )
    if claimed.dtype:
        name = str(real.dtype).removeprefix("torch.")
        yield f"dtype {claimed.dtype.name}, not {name}", name == claimed.dtype.name
    elements = (
        real.detach().real.double().numpy() if is_torch else np.asarray(real, float)
    ).ravel()
    elements = elements[np.isfinite(elements)]
    low, high = claimed.values.low - _SLACK, claimed.values.high + _SLACK
    yield f"values from {low} to {high}", bool(np.all((low <= elements) & (elements <= high)))
    if is_torch:
        yield "requires_grad", claimed.grad.requires in (None, real.requires_grad)
        yield "is_leaf", claimed.grad.leaf in (None, real.is_leaf)
        yield "contiguous", claimed.contiguous in (None, real.is_contiguous())
        yield "device", claimed.device is None or claimed.device.kind == "cpu"


def false_relations(claimed, real):
    """What is wrongly said of the memory that `result` shares, and of what its backward needs."""
    result, made = claimed.get("result"), real["result"]
    if type(result) is not Tensor or not isinstance(made, torch.Tensor):
        return
    for name, value in claimed.items():
        if type(value) is not Tensor or not isinstance(tensor := real[name], torch.Tensor):
            continue
        shares = tensor.untyped_storage().data_ptr() == made.untyped_storage().data_ptr()
        if value.storage is result.storage and not shares:
            yield f"the result shares memory with {name}"
    saved = result.grad.node.saved if result.grad.node and made.requires_grad else ()
    for name, value in claimed.items():
        is_saved = type(value) is Tensor and any(value.storage is t.storage for t in saved)
        if is_saved and not _needs(made, real[name]):
            yield f"backward needs {name}"
        if is_saved:
            return


def _needs(result, tensor):
    total = result.sum()
    torch.autograd.graph.increment_version(tensor)
    try:
        total.backward()
    except RuntimeError as error:
        return "inplace" in str(error)
    return False


def is_informative(value):
    """Whether the rank or, for what is no tensor, the sort of the value is known."""
    value = value.content if type(value) is Mutable else value
    if type(value) is Sequence:
        return not value.elements or is_informative(value.elements[0])
    return not value.shape.open if type(value) is Tensor else type(value).__name__ != "Unknown"
