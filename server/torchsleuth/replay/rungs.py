"""Chooses the snapshots to resume from, and remembers which rung reproduced a failure."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from hashlib import sha256

from torchsleuth import __version__
from torchsleuth.findings import InputError
from torchsleuth.logs import Incident
from torchsleuth.probe import storage
from torchsleuth.replay.decoding import decode
from torchsleuth.replay.documents import Json, read_document, reading
from torchsleuth.replay.recordings import Recording
from torchsleuth.replay.result import Method
from torchsleuth.replay.targets import Target


def snapshots_before(recording: Recording, step: int) -> dict[str, Json]:
    """Returns each process's latest snapshot up to `step`, from a step that all ranks share."""
    main = recording.run.main
    if main is None:
        return {}
    ranks = [process for process in recording.run.processes if process.rank is not None]
    group = ranks if main.rank is not None else [main]
    common = set.intersection(*({s.step for s in process.snapshots} for process in group))
    chosen = max((candidate for candidate in common if candidate <= step), default=None)
    return {
        process.name: {"position": s.position, "file": str(recording.folder / s.file)}
        for process in group
        for s in process.snapshots
        if s.step == chosen
    }


@dataclass(frozen=True)
class Rung:
    """A method that has reproduced the failure on the recorded source, and what it saw there.

    `changes` are, by process, the variables that resuming had to set. `incident` is the failure
    as it shows on this device, and `target` tells the probe where and on what input.
    """

    method: Method
    changes: dict[str, Json]
    incident: Incident
    target: Target

    def resuming(self, snapshots: dict[str, Json]) -> dict[str, Json]:
        """Resumes for an edit. Restoring only what the loop had changed keeps the edit's effect."""
        names = snapshots.keys() & self.changes
        return {name: {**snapshots[name], "changes": self.changes[name]} for name in names}


def remember(recording: Recording, device: str, rung: Rung) -> None:
    # If the project cannot be written to, the only cost is reproducing the failure again.
    with suppress(OSError):
        document = {"rung": asdict(rung), "seal": _seal(asdict(rung))}
        storage.write_json(str(recording.folder / f"rung-{device}.json"), document)


def recall(recording: Recording, device: str) -> Rung | None:
    with suppress(InputError), reading(recording.id):
        document = read_document(recording.folder / f"rung-{device}.json")
        rung = decode(Rung, document["rung"])
        # Sealed as decoded, so that a measurement which an older rung lacks cannot take a default.
        if document["seal"] == _seal(asdict(rung)):
            return rung
    return None


def _seal(data: Json) -> str:
    """A checksum that rejects a rung which is damaged or from another release."""
    return sha256(json.dumps([__version__, data]).encode()).hexdigest()
