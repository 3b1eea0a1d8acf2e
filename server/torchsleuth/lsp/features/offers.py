"""The commands that code actions and code lenses offer for a mark."""

from __future__ import annotations

from lsprotocol import types

from torchsleuth.lsp.marks import Mark
from torchsleuth.lsp.options import DEVICE_NAMES
from torchsleuth.lsp.session import Session
from torchsleuth.lsp.text import notice, one_line


def can_replay(session: Session, mark: Mark) -> bool:
    """Whether to offer a replay. A source finding must raise, and not be in a notebook's cell."""
    if mark.is_rehearsed:
        return False
    if mark.run:
        has_something_to_run = mark.run.can_replay or mark.run.kind != "notebook"
    else:
        is_in_cell = any(place.cell for place in mark.finding.places)
        has_something_to_run = mark.finding.raised_at is not None and not is_in_cell
    return session.workspace.options.trusted and has_something_to_run


def replay_offers(session: Session, mark: Mark) -> list[types.Command]:
    return [
        offer(f"Replay on {DEVICE_NAMES[device]}", "replay", mark, device=device)
        for device in devices_for(session, mark)
    ]


def devices_for(session: Session, mark: Mark) -> list[str]:
    """Returns the devices to offer, starting with the likeliest to show the fault."""
    preferred = session.workspace.options.device_for([mark.finding.rule])
    return list(dict.fromkeys([preferred, "cpu", "cuda"]))


def offer(title: str, name: str, mark: Mark, /, **argument: object) -> types.Command:
    whose = (
        {"runId": mark.run.id} if mark.run else {"folder": mark.folder.uri, "findingId": mark.id}
    )
    return types.Command(
        notice(one_line(title)), command=f"torchsleuth.{name}", arguments=[{**whose, **argument}]
    )
