from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Rule
from torchsleuth.findings import Finding
from torchsleuth.source.facts import Facts
from torchsleuth.source.versions import parse_version
from torchsleuth_rules.libraries.api_fixes import replacement
from torchsleuth_rules.libraries.api_uses import uses

PROGRAM = """
import warnings

import torch

weight = torch.ones(3, requires_grad=True)
weight.sum().backward()
with warnings.catch_warnings(record=True) as complaints:
    torch.nn.utils.{clip}([weight], 1.0)
"""


class DeprecatedApi(Rule):
    """The code uses something that its library has deprecated.

    It still works in the release that you use. This is a hint, so that you can move on before an
    upgrade removes it.
    """

    name = "deprecated-api"
    examples = (
        Example(
            bad=PROGRAM.format(clip="clip_grad_norm"),
            fixed=PROGRAM.format(clip="clip_grad_norm_"),
            symptom="len(complaints) > 0",
            near_misses=("import torch\n\nq, r = torch.linalg.qr(torch.eye(2))\n",),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for change, reference, span in uses(facts, lambda change: change.deprecated):
            version = facts.versions.effective(change.library)
            oldest = facts.versions.oldest(change.library)
            # With no version to go by, a removal is the more useful thing to say.
            if change.is_gone_in(version) or (change.removed and version is None):
                continue
            if oldest is None or oldest >= parse_version(change.deprecated):
                yield self.finding(
                    f"{change.subject} is deprecated since {change.library} {change.deprecated}"
                    + change.suggestion,
                    span.location,
                    severity="hint",
                    fixes=[replacement(change, reference, facts)],
                )
