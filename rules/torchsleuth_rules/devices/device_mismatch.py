from collections.abc import Iterable, Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.blame.violation import Property
from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Related
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span, Tensor
from torchsleuth_rules.devices import mismatches, requirements
from torchsleuth_rules.devices.containers import hidden_members
from torchsleuth_rules.devices.placement import left_behind, placed_apart
from torchsleuth_rules.devices.programs import HEAD, LOOP, NETWORK
from torchsleuth_rules.libraries.contracts.reporting import broken_in_source, is_placed_by_contract
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.blame import amended, failing_operations, report
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.observed import operand_evidence
from torchsleuth_rules.support.places import is_part_of, span_at
from torchsleuth_rules.support.wording import callee, code

UNMOVED = (
    HEAD
    + """model = nn.Linear(4, 2){move}
model(torch.ones(3, 4, device=device))
"""
)
DEVICE = r"(?:cpu|cuda|mps|xpu|npu|xla|meta)(?::\d+)?"
PACKING = ("pack_padded_sequence", "_pack_padded_sequence")


class DeviceMismatch(Rule):
    """One operation is given tensors on different devices.

    Tensors are created on the CPU unless told otherwise, and `model.to(device)` moves only
    registered parameters and buffers. A run on the CPU alone cannot show this fault; a replay
    on simulated CUDA can. A random generator belongs to one device too, and only a tensor on
    the CPU can be pinned.
    """

    name = "device-mismatch"
    concerns = "device"
    advice = (
        "Create the tensor with `device=x.device`, or move it with `x = x.to(device)`.",
        "Register a module's constant tensors with `register_buffer`, so that they move with it.",
    )
    signatures = (
        Signature(
            r"found at least two devices, (?P<first>[\w:]+) and "
            r"(?P<second>[\w:]+)(?:.{0,45} argument (?P<argument>\w+) in method "
            r"(?P<method>\w+))?",
            priority=1,
        ),
        Signature(
            r"but got (?P<argument>\w+) is on (?P<first>[\w:]+), different from other "
            r"tensors on (?P<second>[\w:]+)",
            priority=1,
        ),
        Signature("Expected all tensors to be on the same device"),
        Signature(
            r"Expected object of (?:backend|device type) (?P<first>\w+) but got "
            r"(?:backend|device type) (?P<second>\w+)(?: for argument #\d+ "
            r".?(?P<argument>\w+))?"
        ),
        Signature(
            r"Input type \(torch\.\w+\) and (?:weight|bias) type "
            r"\((?:torch\.cuda\.|MPS|CUDA)",
            priority=1,
        ),
        Signature(
            r"Input type \((?:torch\.cuda\.|MPS|CUDA)\w+\) and (?:weight|bias) type "
            r"\((?:torch\.\w+|CPU\w+)\)",
            priority=1,
        ),
        Signature(r"Input type \(CPU\w+\) and (?:weight|bias) type \((?:CUDA|MPS)", priority=1),
        Signature(
            r"type torch\.\w+ but (?:found|got) (?:type )?torch\.cuda\.|type "
            r"torch\.cuda\.\w+ but (?:found|got) (?:type )?torch\.\w+Tensor",
            priority=1,
        ),
        Signature("indices should be either on cpu or on the same device as the indexed tensor"),
        Signature(
            "(?P<argument>lengths).? argument should be a 1D CPU int64 tensor",
            operations=("pack_padded_sequence",),
        ),
        Signature("Placeholder storage has not been allocated on MPS device"),
        Signature(
            r"Tensor on device (?P<first>[\w:]+) is not on the expected device "
            r"(?P<second>[\w:]+)"
        ),
        Signature(
            r"expected (?:device|backend) (?P<first>[\w:]+)(?: and dtype \w+)? but got "
            r"(?:device|backend) (?!(?P=first)\b)(?P<second>[\w:]+)",
            priority=1,
        ),
        Signature(
            "tensors are not at the same device|must be on the (?:current|same) "
            "device|arguments are located on different GPUs"
        ),
        Signature(
            "is on CPU, but expected (?:it|them) to be on GPU|must have its parameters and "
            "buffers on device|to have the same device as tensor for argument"
        ),
        Signature(
            r"same device(?: type)?[,.]? .{0,60}?\b(?P<first>" + DEVICE + r").{0,60}?"
            r"\b(?!(?P=first)\b)(?P<second>" + DEVICE + ")",
        ),
        Signature(
            r"(?:to be|must(?: all)? be) (?:on|in) (?:the )?same (?:type of )?device"
            r"|(?:to|must|should) have (?:the )?same device|expects all inputs tensors on the same"
        ),
        Signature(
            r"Expected an? .(?P<wanted>\w+). device type for generator but found "
            r".(?P<generator>\w+)",
            priority=1,
        ),
        Signature(r"only dense CPU tensors can be (?P<pinned>pinned)", priority=1),
    )
    examples = (
        Example(
            bad=NETWORK.format(member="", result="self.head(x) + torch.ones(4)"),
            fixed=NETWORK.format(member="", result="self.head(x) + torch.ones(4, device=x.device)"),
            raises="same device",
            needs_cuda=True,
            near_misses=(
                NETWORK.format(member="", result="self.head(x) * torch.tensor(2.0)"),
                NETWORK.format(member="", result="self.head(x)[torch.arange(2)]"),
            ),
        ),
        Example(
            bad=NETWORK.format(member="self.table = torch.ones(4)", result="x + self.table"),
            fixed=NETWORK.format(
                member='self.register_buffer("table", torch.ones(4))', result="x + self.table"
            ),
            raises="same device",
            needs_cuda=True,
            near_misses=(
                NETWORK.format(member="self.table = torch.ones(4)", result="x + self.table.to(x)"),
            ),
        ),
        Example(
            bad=LOOP.format(moves="x = x.to(device)"),
            fixed=LOOP.format(moves="x, y = x.to(device), y.to(device)"),
            raises="same device",
            needs_cuda=True,
        ),
        Example(
            bad=UNMOVED.format(move=""),
            fixed=UNMOVED.format(move=".to(device)"),
            raises="same device",
            needs_cuda=True,
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        yield from broken_in_source(self, facts)
        found = list(mismatches.clashes(facts))
        hidden = list(hidden_members(facts)) if found else []
        for clash in found:
            if mismatches.discarded_move(clash) or any(each.causes(clash) for each in hidden):
                continue
            operation = clash.operation
            stray, anchor = (
                side.span if side and is_part_of(side.span, operation.span) else None
                for side in (clash.stray, clash.anchor)
            )
            placed = clash.other.origins[-1:]
            note = f"the other side is put on {clash.other.kind} here"
            yield report(
                self,
                clash.conflict,
                _message(operation.span, stray, anchor, clash.other.kind),
                related=[Related(origin.location, note) for origin in placed],
            )

    def diagnose(self, failure: Failure) -> Finding:
        evidence = operand_evidence(failure.observation)
        if failure.details.get("argument") == "lengths":
            return amended(self._lengths(failure), evidence=evidence)
        if "generator" in failure.details:
            return amended(requirements.misplaced_generator(self, failure), evidence=evidence)
        if "pinned" in failure.details:
            return amended(requirements.pinned_on_gpu(self, failure), evidence=evidence)
        pair = [failure.details.get(key, "").lower() for key in ("first", "second")]
        between = f"{pair[0]} and {pair[1]}" if all(pair) else "different devices"
        message = f"one operation is given tensors on {between}"
        unread = self.finding(message, failure.site, certainty="unknown")
        finding = next(iter(failure.suspects), None) or self._chosen_apart(failure) or unread
        return amended(finding, evidence=evidence)

    def concern(self, failure: Failure) -> Property | None:
        return None if is_placed_by_contract(self, failure) else self.concerns

    def suspect(self, site: Site) -> Iterable[Suspicion]:
        details = site.violation.details
        is_apart = details.get("argument") == "lengths" or details.keys() & {"generator", "pinned"}
        is_open = site.violation.property is not None and not is_apart
        return (*left_behind(site), *placed_apart(site)) if is_open else ()

    def _lengths(self, failure: Failure) -> Finding:
        calls = (o.span for o in failing_operations(failure) if last_name(o.span.node) in PACKING)
        call = next(calls, None) or span_at(failure.facts, failure.site)
        lengths = arguments.argument(call, "lengths", 1)
        return self.finding(
            f"{code(lengths or 'lengths')} is on the GPU, but packing needs lengths on the CPU",
            lengths.location if lengths else failure.site,
            fixes=[
                edits.make_fix(
                    "Move the lengths to the CPU",
                    edits.append_call(lengths, "cpu()"),
                    assumption="the lengths are always a tensor, and never a list",
                )
            ],
        )

    def _chosen_apart(self, failure: Failure) -> Finding | None:
        """Reports a model that is put on CUDA whenever it is available, while its input is not."""
        for call in failing_operations(failure, "?"):
            model, given = call.tensor("self"), call.operands.get("0")
            if model is None or model.device is None or given is None:
                continue
            chosen = next((o for o in model.device.origins if o.role == "environment"), None)
            data = given.value.device if isinstance(given.value, Tensor) else None
            if chosen is None or (data is not None and data.kind == model.device.kind):
                continue
            return self.finding(
                f"{callee(call.span)} is put on CUDA whenever there is one, "
                f"but {code(given.span)} is placed separately, and is on the CPU",
                call.location,
                related=[Related(chosen.location, "the model's device follows the machine")],
            )
        return None


def _message(call: Span, stray: Span | None, anchor: Span | None, device: str) -> str:
    other = f"{code(anchor)} is" if anchor else f"{callee(call)} works"
    own = f"{code(stray)} is" if stray else f"{callee(call)} has a tensor"
    return f"{own} on the CPU, but {other} on {device}"
