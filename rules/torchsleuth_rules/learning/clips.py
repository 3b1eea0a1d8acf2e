"""Follows each clipping in a timeline to the step that it should have limited."""

from __future__ import annotations

from dataclasses import dataclass

from torchsleuth.rehearsal.gauges.timeline import Event, Timeline

# A limit of at least this share of the loss scale is taken to allow for the scale already.
_SCALED_LIMIT = 0.01


@dataclass(eq=False)
class Clip:
    """One call that clips gradients.

    `fault` is `None` until a later event decides it. Then it is `early`, `late`, `scaled`, `empty`
    or `other`, or "" for a correct call.
    """

    event: Event
    waiting: set[int]
    follows_step: bool
    is_added_to: bool = False
    is_read: bool = False
    scale: float = 0.0
    fault: str | None = None
    update: Event | None = None


def clips_in(timeline: Timeline) -> list[Clip]:
    clips: list[Clip] = []
    undecided: list[Clip] = []
    fresh: set[int] = set()
    unscaled: set[int] = set()
    stepped: Event | None = None
    for event in timeline.events:
        weights = set(event.weights)
        for clip in undecided:
            _follow(clip, event, weights - unscaled if event.kind == "unscale" else weights)
        undecided = [clip for clip in undecided if clip.fault is None and event.kind != "gap"]
        if event.kind == "clip":
            follows_step = bool(stepped and stepped.step == event.step)
            follows_step &= bool(stepped and weights & set(stepped.weights))
            clips.append(Clip(event, weights & fresh, follows_step))
            undecided.append(clips[-1])
        elif event.kind in ("backward", "change"):
            fresh |= weights
            unscaled -= weights if event.kind == "backward" else set()
        elif event.kind == "unscale":
            unscaled |= weights
        elif event.kind in ("clear", "update"):
            fresh -= weights
            stepped = event if event.kind == "update" else stepped
    return clips


def _follow(clip: Clip, event: Event, weights: set[int]) -> None:
    given = set(clip.event.weights)
    if event.kind == "backward" and weights & given:
        clip.is_added_to = True
        clip.waiting -= weights
    elif event.kind == "clear":
        # Code that read the clipped gradients may have kept a copy, as in per-sample clipping.
        clip.fault = "" if clip.is_read and weights & clip.waiting else None
        clip.waiting -= weights
    elif event.kind == "unscale" and weights & clip.waiting:
        is_too_small = event.scale > 1 and clip.event.limit < _SCALED_LIMIT * event.scale
        clip.scale = event.scale if is_too_small else 0.0
    elif event.kind == "read" and weights & clip.waiting:
        clip.is_read = True
    elif event.kind == "update" and weights:
        if weights & clip.waiting:
            clip.fault = "scaled" if clip.scale else ""
        elif clip.waiting:
            return
        elif not clip.event.given:
            clip.fault = "empty"
        elif given.isdisjoint(event.held or weights):
            clip.fault = "other"
        else:
            clip.fault = "late" if clip.follows_step else "early"
        clip.update = event
