from collections.abc import Iterator
from dataclasses import replace

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span, Tensor
from torchsleuth_rules.devices.programs import HEAD
from torchsleuth_rules.libraries.contracts.reporting import broken_in_source
from torchsleuth_rules.support import edits
from torchsleuth_rules.support.blame import amended, report
from torchsleuth_rules.support.calls import calls_in, method_owner
from torchsleuth_rules.support.observed import operand_evidence
from torchsleuth_rules.support.places import parent, span_at
from torchsleuth_rules.support.uses import is_read_at_once, is_temporary, is_written_through
from torchsleuth_rules.support.wording import code

SCORES = HEAD + "scores = nn.Linear(4, 2).to({device})(torch.ones(4, device={device}))\n"
ON_CPU, ON_CUDA = SCORES.format(device='"cpu"'), SCORES.format(device="device")
# Each obstacle's description and the call that removes it, in the order of the calls.
OBSTACLES = {
    "grad": ("requires grad", "detach()"),
    "device": ("is on the GPU", "cpu()"),
    "bfloat16": ("is bfloat16", "float()"),
}


class NumpyConversion(Rule):
    """A tensor is handed to NumPy while it is on a GPU or part of a graph.

    NumPy arrays live in host memory, carry no gradient and have no bfloat16. Plotting and
    metrics libraries convert their arguments, so the call may not mention NumPy at all.
    """

    name = "numpy-conversion"
    advice = ("Convert with `x.detach().cpu().numpy()`, adding `.float()` for bfloat16.",)
    signatures = (
        Signature(
            r"Can.?t call numpy\(\) on (?:Variable|Tensor) that (?P<grad>requires grad)",
            operations=("numpy",),
        ),
        Signature(
            r"can.?t convert (?P<device>[\w:]+) (?:device type )?tensor to numpy",
            operations=("numpy",),
        ),
        Signature(r"Got unsupported ScalarType (?P<dtype>\w+)", operations=("numpy",)),
    )
    examples = (
        Example(
            bad=ON_CUDA + "scores.numpy()\n",
            fixed=ON_CUDA + "scores.detach().cpu().numpy()\n",
            raises="can't convert cuda:0 device type tensor to numpy",
            needs_cuda=True,
            near_misses=(
                ON_CUDA + "scores.argmax().cpu().numpy()\n",
                ON_CUDA + "scores.tolist()\n",
            ),
        ),
        Example(
            bad=ON_CPU + "(scores * 2).numpy()\n",
            fixed=ON_CPU + "(scores * 2).detach().numpy()\n",
            raises="requires grad",
            near_misses=(ON_CPU + "(scores > 0).numpy()\n",),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        yield from broken_in_source(self, facts)
        for conflict in facts.conflicts(self.name):
            tensor, operation = conflict.found, conflict.operation
            if not isinstance(tensor, Tensor):
                continue
            operands = (o for o in operation.operands.values() if o.value is tensor)
            span = next((o.span for o in operands if o.span != operation.span), None)
            obstacles = {conflict.variant}
            if tensor.grad.requires is not False and operation.context.grad_enabled is not False:
                obstacles.add("grad")
            if tensor.dtype is not None and tensor.dtype.name == "bfloat16":
                obstacles.add("bfloat16")
            if tensor.device is None or tensor.device.kind != "cpu":
                obstacles.add("device")
            placed = tensor.device.origins if tensor.device and conflict.variant == "device" else ()
            # The origins of the device decide how certain the finding is.
            conflict = replace(conflict, expected=tensor.device) if placed else conflict
            yield report(
                self,
                conflict,
                _message(span, conflict.variant),
                sure_of_line=True,
                related=[Related(origin.location, "put on the GPU here") for origin in placed[-1:]],
                fixes=[_conversion(span, obstacles)],
            )

    def diagnose(self, failure: Failure) -> Finding:
        observation = failure.observation
        evidence = operand_evidence(observation)
        if failure.suspects:
            suspect = failure.suspects[0]
            return amended(suspect, certainty="proven" if observation else None, evidence=evidence)
        details = failure.details
        obstacle = "grad" if "grad" in details else "device" if "device" in details else "bfloat16"
        tensor = next(iter(observation.tensors), None) if observation else None
        span = span_at(failure.facts, tensor.location) if tensor else _only_conversion(failure)
        # The first obstacle hides the others, and removing one that is not there is harmless.
        obstacles = {obstacle, "device"} | (
            {"grad"} if not tensor or tensor.requires_grad else set()
        )
        is_known = obstacle != "bfloat16" or details.get("dtype", "").lower() == "bfloat16"
        return self.finding(
            _message(span, obstacle) if is_known else failure.incident.headline,
            span.location if span else failure.site,
            certainty="proven" if span and tensor else "likely" if span else "unknown",
            evidence=evidence,
            fixes=[_conversion(span, obstacles)] if is_known else [],
        )


def _message(tensor: Span | None, obstacle: str) -> str:
    name = code(tensor) if tensor else "a tensor"
    return f"{name} {OBSTACLES[obstacle][0]}, so NumPy cannot read it"


def _only_conversion(failure: Failure) -> Span | None:
    last_line = failure.site.last_line if failure.site else 0
    calls = calls_in(span_at(failure.facts, failure.site), "numpy")
    there = [call for call in calls if call.location.line <= last_line]
    return method_owner(there[0]) if len(there) == 1 else None


def _conversion(tensor: Span | None, obstacles: set[str]) -> Fix | None:
    present = tensor.text if tensor else ""
    calls = [call for key, (_, call) in OBSTACLES.items() if key in obstacles]
    suffix = ".".join(call for call in calls if not present.endswith(call))
    if tensor is None or not suffix:
        return None
    if suffix != "detach()" and is_written_through(tensor):
        return None
    title, appended = f"Add `.{suffix}`", edits.append_call(tensor, suffix)
    return edits.make_fix(title, appended, assumption=_assumption(tensor, suffix))


def _assumption(tensor: Span, suffix: str) -> str | None:
    if getattr(parent(tensor), "attr", "") != "numpy":
        return f"{code(tensor)} is always a tensor, and what it is given to only reads it"
    if "float()" in suffix:
        return "float32 holds these values well enough"
    if "cpu()" in suffix and not (is_temporary(tensor) or is_read_at_once(tensor)):
        return "neither the array nor the tensor has to see a later write to the other"
    return None
