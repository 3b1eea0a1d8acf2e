"""Helpers that mark a site on blame's slice as suspect, or as the source of a breach."""

from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.blame.breach import Breach
from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.findings import Fix
from torchsleuth.source.values import Span
from torchsleuth_rules.support.literals import written_origins
from torchsleuth_rules.support.ranges import value_text

# Strengths. SURE: the values leave little doubt. FAIR: they point to this site. RIVAL: they point
# to the other side.
SURE, FAIR, RIVAL = 2.0, 1.5, 0.5


def suspected(
    note: str, strength: float, fix: Fix | None = None, place: Span | None = None
) -> Iterator[Suspicion]:
    """Yields a suspicion with the fix, and one without, which stays if the fix fails."""
    for offered in dict.fromkeys((None, fix)):
        yield Suspicion(note, offered, place.location if place else None, strength)


def stands_for(site: Site, span: Span | None) -> bool:
    """Whether the site is `span` or, if the slice lacks that, the site nearest to its source."""
    if span is not None and span.node in site.cut.reached:
        return site.node is span.node
    return site.is_entry if site.cut.entry else site.is_crash and span is not None


def at_source(
    site: Site, breach: Breach, noun: str, strength: float, fix: Fix | None = None
) -> Iterator[Suspicion]:
    """Suspects the place where the offending value is written, or else first appears."""
    written = next((origin.span for origin in written_origins(breach.mark)), None)
    if stands_for(site, written):
        value = value_text(breach)
        note = f"{noun} {value} comes from here" if value else f"each {noun} comes from here"
        yield from suspected(note, strength, fix, written)


def mended(note: str, *fixes: Fix | None) -> Iterator[Suspicion]:
    """Yields suspicions that count only if their fix works. One with no fix weighs far more."""
    return (Suspicion(note, fix) for fix in fixes if fix is not None)
