"""Compares the memory that a rehearsal counted with the size of the card."""

from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.engine.rule import Measured, Rule
from torchsleuth.findings import Evidence, Finding, Fix, Location, Related
from torchsleuth.findings.phrases import size_text
from torchsleuth.rehearsal.gauges.memory import Growth, Memory, Part
from torchsleuth.rehearsal.result import Rehearsal
from torchsleuth_rules.environment.fitting import batches, causes
from torchsleuth_rules.environment.fitting.batches import Largest, Setting
from torchsleuth_rules.environment.fitting.leaks import keeping_of
from torchsleuth_rules.support.places import statement_at
from torchsleuth_rules.support.wording import code, listed

# A training loop whose length is not known is taken to run for at least this many steps.
_LEAST_STEPS = 10_000
# When the card's size is unknown, growth is reported only if it reaches this much.
_NOTABLE_GROWTH = 2**30
# The batch size that is offered leaves room for what is not counted.
_HEADROOM = 0.9
_MOST_RELATED = 3
_KEEP_LESS = "Keep numbers, or tensors that are detached and on the CPU, or only the last few."
_DIFFERENTIATE_EACH = "Call `backward` on each loss inside the loop: the gradients add up."


def misfits(rule: Rule, measured: Measured) -> Iterator[Finding]:
    """Yields at most one finding, since the run would end at the first shortage."""
    memory = Memory.fullest(measured.readings)
    if memory is None:
        return
    card = measured.rehearsal.gpu_memory or memory.capacity
    leaks = [leak for growth in memory.growths if (leak := _leak(rule, growth, card, measured))]
    leaks.sort(key=lambda leak: leak.severity == "hint")
    if card and memory.peak > card and all(leak.severity == "hint" for leak in leaks):
        yield _too_large(rule, memory, card, measured)
    else:
        yield from leaks[:1]


def _leak(rule: Rule, growth: Growth, card: int | None, measured: Measured) -> Finding | None:
    turns = growth.turns or (_LEAST_STEPS if growth.trains else 0)
    if not (growth.start <= card and growth.fills(card) < turns if card else growth.turns):
        return None
    if not card and growth.per_step * turns < max(_NOTABLE_GROWTH, growth.start):
        return None
    keeping = keeping_of(growth, measured)
    if keeping and keeping.is_bounded:
        return None
    unit, rate = growth.unit, size_text(growth.per_step)
    holder = (
        f"{code(keeping.name if keeping else growth.keepers[0])} keeps"
        if growth.keepers
        else "something keeps"
    )
    graph = ", graph included" if growth.with_graph else ""
    if card:
        length = f" of {growth.turns:,}" if growth.turns else ""
        end = f"the card's {size_text(card)} are full at {unit} {growth.fills(card):,}{length}"
    else:
        end = f"that comes to {size_text(growth.per_step * turns)} in {turns:,} {unit}s"
    # Growth with no known holder, or in a possible cache, may have a limit not yet reached.
    is_sure = card and not growth.by_key and (growth.keepers or not growth.trains)
    related = [Related(growth.place, "most of it is made here")] if growth.place else []
    fixes = keeping.fixes(growth) if keeping and not growth.is_one_graph else []
    if keeping and keeping.inner:
        related.append(Related(keeping.inner.location, "it is kept here"))
    if growth.with_graph and not (growth.trains or growth.is_one_graph) and growth.stack:
        call = causes.caller_of(Part(0, growth.stack), measured.facts())
        fixes.insert(0, causes.without_gradients(statement_at(measured.facts(), call)))
    place = keeping.place if keeping else growth.place
    return rule.finding(
        f"{holder} {rate} more with each {unit} of this loop{graph}: {end}",
        place,
        severity=None if is_sure else "hint",
        related=_elsewhere(related, place),
        evidence=[_seen(f"the loop starts with a peak of {size_text(growth.start)}")],
        fixes=fixes,
        advice=[_DIFFERENTIATE_EACH if growth.is_one_graph else _KEEP_LESS],
    )


def _too_large(rule: Rule, memory: Memory, card: int, measured: Measured) -> Finding:
    cause, batch = causes.outstanding(memory, card, measured.facts()), memory.batch
    scales = batch is not None and (cause is None or cause.depends_on_batch)
    setting = batches.setting_of(batch, measured) if batch and scales else None
    size = setting.size if setting else batch.rows if batch and scales else 0
    largest, is_sound = (
        _largest(memory, size, setting, card, measured) if size > 1 else (None, False)
    )
    message = f"the run needs {size_text(memory.peak)} and the card has {size_text(card)}"
    held = [Related(h.place, causes.describe(h)) for h in memory.holdings if h.place]
    related, fixes = held[:_MOST_RELATED], [cause.fix if cause else None]
    if cause:
        message, place = f"{message}: {cause.text}", cause.place
        related = [*cause.related, *related]
        related += [Related(setting.place, "the batch size is set here")] if setting else []
    else:
        message += f" at a batch size of {size:,}" if size > 1 else ""
        called = batch.stack[-1] if batch and batch.stack else None
        place = setting.place if setting else called or next((r.location for r in held), None)
    if largest:
        message += f"; {_in_words(largest)}"
    if setting and is_sound and largest and largest.size:
        fixes.append(_lowered(setting, largest, card))
    split = listed(f"{kind} {size_text(size)}" for kind, size in memory.split.items())
    evidence = [_seen(f"at the peak: {split}")]
    if largest and largest.peak:
        evidence.append(_seen(f"with {largest.size:,}, the peak is {size_text(largest.peak)}"))
    return rule.finding(
        message,
        place,
        related=_elsewhere(related, place),
        evidence=evidence,
        fixes=fixes,
        advice=rule.advice if cause is None else [] if cause.fix else [cause.advice],
    )


def _largest(
    memory: Memory, size: int, setting: Setting | None, card: int, measured: Measured
) -> tuple[Largest, bool]:
    """Finds the largest batch size that fits, and whether editing the setting works.

    It works if the setting can be changed by itself, and doing so changes the peak.
    """
    is_sound = True

    def peak_at(other: int) -> int | None:
        nonlocal is_sound
        after = measured.again(setting.set_to(other)) if setting else None
        found = Memory.fullest(after.readings) if after else None
        if after and (found is None or found.peak == memory.peak or _fails_anew(after, measured)):
            is_sound = False
        return found.peak if found and is_sound else None

    return batches.largest_fitting(memory, size, card, peak_at), is_sound


def _fails_anew(after: Rehearsal, measured: Measured) -> bool:
    return bool(after.run.failures) and not measured.rehearsal.run.failures


def _in_words(largest: Largest) -> str:
    if not largest.size:
        return "no batch size fits" if largest.is_exact else "no batch size seems to fit"
    if largest.is_exact:
        return f"the largest batch size that fits is {largest.size:,}"
    if largest.peak:
        return f"a batch size of {largest.size:,} fits"
    return f"a batch size of about {largest.size:,} should fit"


def _lowered(setting: Setting, largest: Largest, card: int) -> Fix:
    has_room = largest.peak is not None and largest.peak <= _HEADROOM * card
    size = largest.size if has_room else max(int(largest.size * _HEADROOM), 1)
    return setting.set_to(size - size % 8 if size > 16 else size)


def _elsewhere(related: list[Related], place: Location | None) -> list[Related]:
    lines = {(place.path, place.line)} if place else set()
    kept = []
    for item in related:
        if (line := (item.location.path, item.location.line)) not in lines:
            lines.add(line)
            kept.append(item)
    return kept


def _seen(text: str) -> Evidence:
    return Evidence("rehearsal", text)
