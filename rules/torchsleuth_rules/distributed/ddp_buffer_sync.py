from __future__ import annotations

import re
from bisect import bisect_left
from itertools import pairwise

from torchsleuth.engine.rule import Failure, Rule
from torchsleuth.findings import Finding, Related
from torchsleuth.source.facts import Scope
from torchsleuth.source.values import Tensor
from torchsleuth.source.values.modules import members
from torchsleuth_rules.distributed.wrappings import Wrapping, failed_wrappings, truth
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.wording import code

# Matches leaves only: for a computed tensor, "which is output 0 of" follows the shape.
_LEAF = re.compile(r"Tensor \[(?P<sizes>[\d, ]{1,80})\]\] is at version")
_OPTION = "broadcast_buffers"


class DdpBufferSync(Rule):
    """`DistributedDataParallel` overwrites a buffer between a forward pass and its backward pass.

    Each call of the wrapper first copies rank 0's buffers, such as a `BatchNorm`'s statistics, over
    those of the other ranks. In older releases of torch that counts as a change in place, so
    calling the wrapper twice before one `backward` fails, as in a GAN or a siamese network.
    """

    name = "ddp-buffer-sync"
    explains = ("inplace-autograd",)
    advice = ("Or run both inputs through the wrapper in one call.",)

    def diagnose(self, failure: Failure) -> Finding | None:
        leaf = _LEAF.search(failure.incident.message)
        is_measured = failure.observation is not None and failure.observation.overwrite is not None
        if leaf is None or is_measured:
            return None
        sizes = [int(size) for size in re.findall(r"\d+", leaf["sizes"])]
        for wrapping in failed_wrappings(failure):
            given = wrapping.operation.operands
            flags = (given.get(name) for name in (_OPTION, "forward_sync_buffers"))
            if not (wrapping.is_explicit and all(truth(flag, default=True) for flag in flags)):
                continue
            buffer, again = _buffer_of(wrapping, sizes), _second_call(wrapping)
            if buffer and again:
                change = arguments.set_argument(wrapping.operation.span, _OPTION, "False")
                assumption = "each rank may keep buffers of its own"
                return self.finding(
                    f"the wrapper is called twice before one backward pass, and the second call "
                    f"overwrites {code(buffer)}, which the first still needs",
                    wrapping.operation.location,
                    related=[Related(again.span.location, "this is the second call")],
                    fixes=[edits.make_fix("Do not copy buffers", change, assumption=assumption)],
                    advice=self.advice,
                )
        return None


def _buffer_of(wrapping: Wrapping, sizes: list[int]) -> str | None:
    for layer, path in wrapping.paths.items():
        for name, value in members(layer):
            if isinstance(value, Tensor) and value.role == "buffer" and value.rank == len(sizes):
                known = zip(value.shape.dims, sizes, strict=True)
                if all(size.integer in (None, wanted) for size, wanted in known):
                    return f"{path}.{name}".lstrip(".")
    return None


def _second_call(wrapping: Wrapping) -> Scope | None:
    firsts = {wrapping.forward_of(operation): operation for operation in reversed(wrapping.later)}
    calls = sorted((o for scope, o in firsts.items() if scope), key=lambda o: o.order)
    ends = [backward.order for backward in wrapping.backwards]
    for one, other in pairwise(calls):
        step = bisect_left(ends, one.order)
        is_one_step = step == bisect_left(ends, other.order) < len(ends)
        if is_one_step and one.context.grad_enabled and not one.context.excludes(other.context):
            return wrapping.forward_of(other)
    return None
