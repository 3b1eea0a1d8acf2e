"""The last paragraph of an answer, which tells the agent what it can do next."""

from __future__ import annotations

from collections.abc import Sequence

from torchsleuth.findings import Finding
from torchsleuth.replay.result import ReplayResult

AFTER_A_LOG = "Next: replay with the training `command`, to see the values or to test a `patch`."
AFTER_A_RECORDING = "Next: replay, to see the values or to test a `patch`. It needs no `command`."
AFTER_A_REHEARSAL = (
    "Only a few steps ran, so this cannot show that a known failure is fixed. replay can."
)
_CHOOSE = "Several edits may pass, so choose one whose assumption is true of this project."
_BUILD_ON_IT = (
    "The lines and fixes above are for the patched files. To test such a fix, append it to your "
    "patch. No file was changed."
)


def after(findings: Sequence[Finding]) -> str:
    """The next step after a replay of the files as they are."""
    if not findings:
        return ""
    if any(fix.outcome == "passed" for fix in findings[0].fixes):
        return f"Next: make a fix that passed, or test your own edit as `patch`. {_CHOOSE}"
    if any(fix.got_further for fix in findings[0].fixes):
        return (
            "Next: pass a fix that got past this failure to replay as `patch`, to see the failure "
            f"behind it. {_CHOOSE}"
        )
    return f"Next: test an edit by passing it to replay as `patch`. {_CHOOSE}"


def after_patch(result: ReplayResult) -> str:
    if result.outcome == "passed":
        return (
            "No file was changed, so make this edit yourself. "
            "`passed` shows that the failure is gone, not that this is the only or the best fix."
        )
    if result.outcome == "hidden":
        return "Do not make this edit: it does not mend the cause."
    if not result.failures:
        return "The patch is not proven. No file was changed."
    if result.edit_worked:
        return f"The patch cleared its failure, and another lies behind it. {_BUILD_ON_IT}"
    return f"The run still fails with the patch. {_BUILD_ON_IT}"
