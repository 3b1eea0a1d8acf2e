"""A rehearsal's answers and memory on the page."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchsleuth.findings.phrases import size_text
from torchsleuth.reports import answers
from torchsleuth.reports.page import charts
from torchsleuth.reports.page.markup import Html, bullets, prose, section, signed, tag
from torchsleuth.reports.page.sources import Sources
from torchsleuth.reports.previews import quoted_lines

if TYPE_CHECKING:
    from torchsleuth.rehearsal.result import Answer, Rehearsal

_MOST_MEMORY_LINES = 12
_TONES = {"passed": "good", "failed": "bad", "not-checked": "unsure"}


def overview(rehearsal: Rehearsal) -> Html:
    return tag("div", *(_status(answer, "p") for answer in rehearsal.answers), class_="overview")


def answers_section(rehearsal: Rehearsal, sources: Sources) -> Html:
    return section(
        f"Rehearsed {answers.particulars(rehearsal)}",
        bullets(([prose(note)] for note in answers.remarks(rehearsal)), "quiet"),
        *(_answer(answer, sources) for answer in rehearsal.answers),
    )


def _status(answer: Answer, name: str) -> Html:
    status = tag("strong", answers.status_text(answer))
    question = answers.QUESTIONS[answer.question]
    return signed(_TONES[answer.status], f"{question} ", status, name=name)


def _answer(answer: Answer, sources: Sources) -> Html:
    culprits = (
        tag("p", found.rule, *([" at ", sources.link(found.location)] if found.location else []))
        for found in answer.failed_by
    )
    details = bullets(([prose(detail)] for detail in answer.details), "quiet")
    told = tag("div", *culprits, tag("p", prose(answer.text)), details, class_="detail")
    return tag("div", _status(answer, "h3"), told, class_="answer")


def memory_section(rehearsal: Rehearsal, sources: Sources) -> Html:
    memory = answers.memory_of(rehearsal)
    if memory is None:
        return Html("")
    shares = answers.shares(memory, _MOST_MEMORY_LINES)
    largest = max((share.size for share in shares), default=0)

    def row(share: answers.Share) -> list[str]:
        quoted = quoted_lines(share.place, sources.project)[:1] if share.place else []
        return [
            sources.link(share.place) if share.place else tag("span", "elsewhere"),
            tag("span", size_text(share.size), class_="number"),
            charts.memory_bar(share.kinds, largest),
            *(tag("code", line.strip()) for line in quoted),
        ]

    growths = (
        [sources.link(place) if place else "It", f" {text}"]
        for place, text in answers.growths(memory)
    )
    return section(
        f"Memory: {answers.peak_text(memory, rehearsal.gpu_memory)}",
        charts.memory_peak(memory.split, rehearsal.gpu_memory or memory.capacity),
        bullets(map(row, shares), "shares"),
        bullets(growths),
    )
