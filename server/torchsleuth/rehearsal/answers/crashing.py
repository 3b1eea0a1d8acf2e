"""Will it crash later?"""

from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.findings.phrases import counted
from torchsleuth.rehearsal.course import Block, Doubt, PacedLoop
from torchsleuth.rehearsal.result import Answer, Rehearsal

_MOST_LOOPS, _MOST_BLOCKS = 6, 10
_LONGEST_HEADLINE = 120
_ROLES = {"trains": "Training", "infers": "Evaluation or sampling", "warms up": "Warm-up"}
_UNSEEN_ENDS = {
    "endless": "The training loop has no end, so nothing comes after it.",
    "unfollowed": "Not checked: later steps and the code after training, as the loop is in a "
    "library that cannot be shortened.",
}


def answer(rehearsal: Rehearsal) -> Answer:
    run, course = rehearsal.run, rehearsal.course
    details = (*_phases(rehearsal), *_unreached(rehearsal), *map(_doubt, rehearsal.doubts))
    details = tuple(filter(None, details))
    if run.outcome != "completed":
        rest = "Nothing after that was checked." if run.steps_executed and not run.failures else ""
        return Answer("crash", run.outcome == "failed", f"{run.summary} {rest}".strip(), details)
    real = course.real_step(run.steps_executed)
    steps = counted(run.steps_executed, "step")
    if real > run.steps_executed:
        is_known = not any(loop.was_left and loop.trains for loop in course.loops)
        steps += f" of {'' if is_known else 'at least '}{real:,}"
    is_whole = not rehearsal.is_unfinished and course.gave_up in ("", "endless")
    after = " or in the code after training" if is_whole and not course.gave_up else ""
    if rehearsal.is_unfinished:
        details += ("Not checked: what comes after that.",)
    elif course.gave_up in _UNSEEN_ENDS:
        details += (_UNSEEN_ENDS[course.gave_up],)
    if any(doubt.needs_gpu for doubt in rehearsal.doubts):
        text = f"No failure in {steps}{after} on the CPU, where device mismatches cannot show."
        return Answer("crash", False, text, details)
    return Answer("crash", is_whole, f"No failure in {steps}{after}.", details)


def _phases(rehearsal: Rehearsal) -> Iterator[str]:
    loops = [loop for loop in rehearsal.course.loops if loop.ran]
    # Leave out training loops of a turn or two per pass, such as those within one update.
    loops = [
        loop for loop in loops if not loop.trains or loop.ran + loop.skipped > 2 * loop.passes
    ] or loops
    for loop in sorted(loops[:_MOST_LOOPS], key=lambda loop: (not loop.trains, loop.passes)):
        yield _phase(loop)


def _phase(loop: PacedLoop) -> str:
    module, function, variable, _ = loop.site.rsplit(":", 3)
    at = f" at {loop.place.path}:{loop.place.line}" if loop.place else ""
    if not module.endswith((".py", ".ipynb")):
        at = f" in {module.partition('.')[0]}'s `{function}`{at.replace(' at ', ', from ')}"
    elif variable != "while":
        at = f" over `{variable.strip('[]')}`{at}"
    turns = counted(loop.ran, "turn")
    if loop.skipped and not loop.was_left:
        turns = f"{loop.ran:,} of {loop.ran + loop.skipped:,} turns"
    passes = f" in {loop.passes} passes" if loop.passes > 1 else ""
    left = "; it was left early, as its end cannot be foreseen" if loop.was_left else ""
    return f"{_ROLES.get(loop.kind, 'A loop')}{at}: ran {turns}{passes}{left}."


def _unreached(rehearsal: Rehearsal) -> Iterator[str]:
    loops = [loop.place for loop in rehearsal.course.loops if loop.trains and loop.place]

    def remoteness(block: Block) -> tuple[int, str, int]:
        starts = [place.line for place in loops if place.path == block.path]
        return (2 if not starts else block.first < min(starts)), block.path, block.first

    blocks = sorted(rehearsal.course.unreached, key=remoteness)
    if blocks and rehearsal.run.outcome == "completed":
        more = f", and {len(blocks) - _MOST_BLOCKS} more" if len(blocks) > _MOST_BLOCKS else ""
        yield f"Never reached: {', '.join(map(_lines, blocks[:_MOST_BLOCKS]))}{more}."


def _lines(block: Block) -> str:
    return f"{block.path}:{block.first}" + (f"-{block.last}" if block.last > block.first else "")


def _doubt(doubt: Doubt) -> str:
    site, error = doubt.failure.site, doubt.failure.incident.headline[:_LONGEST_HEADLINE]
    if doubt.is_disproved:
        return ""
    place = f"{site.path}:{site.line}" if site else "the run"
    if doubt.needs_gpu:
        return f"Not checked: {place} needs a real GPU ({error.partition('. ')[0]})."
    return f"Unconfirmed: {place} failed in the shortened run ({error}), but {doubt.reason}."
