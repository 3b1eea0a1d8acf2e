"""The entry point to `inspection/` and `data/`: turns them on and has them describe a failure."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from .inspection.debugger import suspend_at
from .inspection.describing import FROM_WORKER, Description
from .inspection.failed_frames import FailedFrames
from .inspection.pausing import has_torch, plain_torch
from .inspection.settings import Settings
from .inspection.sites import Sites
from .inspection.syntax import Json, Reader, Sources
from .inspection.tracing import LineCapture, LineTracer, LineWatch
from .interception import Patches, after_import

if TYPE_CHECKING:
    from .data.enquiries import Enquiries
    from .inspection.tracker import OperationTracker


def install(root: str, device: str = "", read_source: Reader | None = None) -> Inspector:
    """The inspector starts off, but notes where layers, loaders and flags are made."""
    inspector = Inspector(root, device, read_source)
    inspector.hook()
    return inspector


class Inspector:
    """`read_source` gives the text that really runs for a file, if that differs from the file."""

    def __init__(self, root: str, device: str = "", read_source: Reader | None = None) -> None:
        self._device = device
        self._sites = Sites(root)
        self._sources = Sources(self._sites, read_source)
        self._settings = Settings(self._sites, self._sources)
        self._tracer = LineTracer(self._sites)
        self._listeners: list[Any] = [self._tracer.operation_ends, self._note_bad_loss]
        self._patches = Patches()
        self._tracker: OperationTracker | None = None
        self.enquiries: Enquiries | None = None
        self._wanted = False
        self._settings_at_bad_loss: list[Json] | None = None

    @property
    def tracker(self) -> OperationTracker:
        """Created on first use, because it needs torch."""
        if self._tracker is None:
            from .inspection.tracker import OperationTracker

            self._tracker = OperationTracker(self._sites, self._sources, self._listeners)
        return self._tracker

    def hook(self) -> None:
        after_import("argparse", lambda argparse: self._settings.hook(argparse, self._patches))
        after_import("torch", self._hook_torch)

    def _hook_torch(self, torch: Any) -> None:
        from .data.enquiries import Enquiries
        from .inspection.loaders import Loaders

        self.tracker.layers.hook(self._patches)
        loaders = Loaders(self.tracker, self._sites, self._sources, self.describe)
        loaders.hook(self._patches)
        self.enquiries = Enquiries(self.tracker, loaders, self._sites, self._patches)

    def close(self) -> None:
        self.stop()
        self._patches.undo()

    def start(self) -> None:
        if not self._wanted:
            self._wanted = True
            after_import("torch", lambda torch: self.tracker.switch(self._wanted))

    def stop(self) -> None:
        self._wanted = False
        if self._tracker is not None:
            self._tracker.switch(on=False)

    def describe(self, error: BaseException) -> Json | None:
        """The observation of an exception. What cannot be found out is listed under `limits`."""
        try:
            with plain_torch():
                return self._describe(error)
        except Exception:
            return None

    def _describe(self, error: BaseException) -> Json:
        failed = FailedFrames(error, self._sites, self._sources)
        description = Description(error, failed, self._sources)
        observation, troubles = description.basics(), []
        remote = vars(error).get(FROM_WORKER)
        if remote is not None:
            observation = {**remote, "stack": observation["stack"] + remote["stack"]}
        elif has_torch():
            from .inspection.describing_torch import TorchDescription

            description = TorchDescription(error, failed, self._sources, self.tracker)

        def settings() -> Json:
            return {
                "settings": self._settings.reachable([frame for frame, _ in failed.users[::-1]])
            }

        for part in [settings, *(description.parts() if remote is None else ())]:
            try:
                observation.update(part())
            except Exception as trouble:
                troubles.append(f"Left out {part.__name__.strip('_')}: {trouble!r}"[:200])
        if self.enquiries:
            frames = [frame for frame, _ in failed.users[::-1]]
            observation["data"] = self.enquiries.about_error(error, frames)
        limits = observation.get("limits", []) + troubles
        return {**observation, "device": self._device, "limits": limits}

    def non_finite(self) -> Json | None:
        """The observation of the first NaN or infinite loss that went into a backward pass."""
        if self._tracker is None:
            return None
        from .inspection.describing_torch import describe_bad_loss

        with plain_torch():
            observation = self._tracker.guarded(describe_bad_loss, self._tracker, self._sources)
            if observation and self.enquiries:
                observation["data"] = self.enquiries.about_bad_loss()
        settings = self._settings_at_bad_loss or []
        return observation and {**observation, "device": self._device, "settings": settings}

    def _note_bad_loss(self, call: Any, completed: bool) -> None:
        """Reads the settings at the first bad loss, as its frames are gone when it is described."""
        if self._settings_at_bad_loss is None and self.tracker.first_bad_loss is not None:
            self._settings_at_bad_loss = self._settings.reachable(self._sites.user_frames())

    def watch(self, path: str, first_line: int, last_line: int = 0) -> LineWatch:
        watch = LineWatch(self._tracer, path, first_line, last_line)
        self._tracer.add(watch)
        return watch

    def capture(self, path: str | None = None, line: int = 0) -> LineCapture:
        capture = LineCapture(self._tracer, self._sources, path, line)
        self._tracer.add(capture)
        return capture

    def stop_before(self, path: str, line: int) -> None:
        """Under debugpy, suspends when an operation on that line is about to raise."""
        file = os.path.realpath(path)

        def stop(call: Any, completed: bool) -> None:
            site = None if completed else next(iter(call.place.stack), None)
            if site is not None and site.file == file:
                source = self._sources.of(file)
                if source.statement_on(site.line) is source.statement_on(line):
                    suspend_at(self._sites.user_frames()[0])

        self._listeners.append(stop)
