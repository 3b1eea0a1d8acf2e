"""What torch and NumPy say about their dtypes."""

from __future__ import annotations

import math

from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.values import DType, Number, Value

_TINY = math.ulp(0)


@builtin("torch.finfo", "numpy.finfo", "torch.iinfo", "numpy.iinfo")
def _limits(call: Invocation) -> Value:
    """Models only the limits' signs. That makes each a number, which keeps a tensor's shape."""
    limits, origins = call.new(call.name), (call.origin,)
    if call.word == "iinfo":
        limits.attributes["max"] = Number.unknown(low=1, origins=origins)
        limits.attributes["min"] = Number.unknown(high=0, origins=origins)
        return limits
    for name in ("eps", "tiny", "max", "smallest_normal", "resolution"):
        limits.attributes[name] = Number.unknown(low=_TINY, kind="float", origins=origins)
    limits.attributes["min"] = Number.unknown(high=-1, kind="float", origins=origins)
    return limits


@builtin("torch.get_default_dtype")
def _default(call: Invocation) -> Value | None:
    is_known = call.machine.is_script and "dtype" not in call.machine.changed_defaults
    return DType("float32", (call.origin,)) if is_known else None
