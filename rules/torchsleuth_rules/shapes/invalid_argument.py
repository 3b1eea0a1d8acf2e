from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Failure, Signature
from torchsleuth.findings import Finding
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Sequence
from torchsleuth_rules.environment.data_errors import rounded_shares
from torchsleuth_rules.environment.wrong_kinds import KINDS, wrong_kind
from torchsleuth_rules.libraries.contracts.gymnasium import reset_behind
from torchsleuth_rules.libraries.contracts.pytorch.optimizer_errors import optimizer_clues
from torchsleuth_rules.libraries.contracts.reporting import ContractRule
from torchsleuth_rules.support.blame import amended, report
from torchsleuth_rules.support.clashes.doubts import is_reportable
from torchsleuth_rules.support.clashes.programs import program
from torchsleuth_rules.support.observed import operand_evidence
from torchsleuth_rules.support.wording import code

_MESSAGES = (
    r"Halving dimension must be even|Padding length|pad should be|output padding must",
    r"negative (?:dimension|padding)|non-positive stride|only one dimension can be inferred",
    r"exceeds dimension size|appears multiple times|must be batches of",
    r"einsum\(\)|stft\(|Error while processing|Tensor type unknown|The shape of the \dD attn_mask",
    r"must be (?:a )?(?:tuple of )?(?:Tensor|int)s?\b|expected Tensor as element|to be divisible",
    r"'(?:tuple|list|torch\.return_types\.\w+|numpy\.ndarray)' object has no attribute",
    r"invalid combination of arguments|unsupported operand type",
)
_UNPACK = "`max`, `sort`, and recurrent and attention layers return a tuple. Take its first item."
_SCORES = "scores = nn.Linear(6, 5)(torch.randn(4, 6))"


class InvalidArgument(ContractRule):
    """An operation is given something that it cannot work with.

    This covers the conditions that are one operation's own: an even width for `glu`, a window that
    fits, sizes that are whole numbers, a well-formed `einsum` or einops pattern. It also covers a
    tuple where a tensor is needed, such as the pair that `max` or a recurrent layer returns,
    torchvision's transforms in the wrong order, and a tensor as an environment's action. Last, it
    covers what loaders, optimizers and schedulers refuse, and calls that do not fit the project's
    own functions.
    """

    name = "invalid-argument"
    concerns = "size"
    advice = ("Compare the arguments with what the operation's documentation asks for.",)
    signatures = tuple(Signature(pattern, priority=-3) for pattern in _MESSAGES)
    signatures += tuple(Signature(pattern, priority=-2) for pattern in KINDS)
    examples = (
        Example(
            bad=program(_SCORES, "gated = F.glu(scores, dim=1)"),
            fixed=program(_SCORES, "gated = F.glu(scores, dim=0)"),
            raises="Halving dimension",
            near_misses=(program(_SCORES, "gated = F.glu(scores[:, 1:], dim=1)"),),
        ),
        Example(
            bad=program(_SCORES, "best = torch.relu(scores.max(1))"),
            fixed=program(_SCORES, "best = torch.relu(scores.max(1).values)"),
            raises="must be Tensor",
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        broken = [*super().check(facts)]
        yield from broken
        for conflict in filter(is_reportable, facts.conflicts(self.name, "not-a-tensor")):
            operation = conflict.operation
            is_reset = any(reset_behind(given.value) for given in operation.operands.values())
            if is_reset or any(finding.raised_at == operation.location for finding in broken):
                continue
            # An undecided branch may be a check for a tuple or a rank, which guards this call.
            met = (operation.trace.is_script, not operation.context.within("branch"))
            if any(met) if conflict.kind == self.name else all(met):
                message = f"{code(operation.span)} fails: {conflict.message}"
                is_pair = conflict.kind != self.name and isinstance(conflict.found, Sequence)
                yield report(self, conflict, message, advice=[_UNPACK] * is_pair)

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        yield from wrong_kind(site) if "kind" in site.violation.details else ()
        yield from rounded_shares(site)

    def clues(self, failure: Failure) -> Iterator[Suspicion]:
        return optimizer_clues(failure)

    def diagnose(self, failure: Failure) -> Finding | None:
        """Reports only a fault that the source shows, as the error alone is too vague."""
        if broken := self.broken_contract(failure):
            return broken
        seen = operand_evidence(failure.observation)
        return amended(failure.suspects[0], evidence=seen) if failure.suspects else None
