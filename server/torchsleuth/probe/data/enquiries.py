"""Keeps each failure's `Lead` until the run is over, and then searches the data with it."""

from __future__ import annotations

import collections
import os
from collections.abc import Iterable
from types import FrameType

from ..inspection.loaders import Loaders
from ..inspection.pausing import paused
from ..inspection.sites import Sites
from ..inspection.syntax import Json
from ..inspection.tracker import OperationTracker
from ..interception import Patches
from ..project import Project
from .leads import Lead, Leads
from .lineage import Lineage
from .samples import Witness
from .survey import Survey, scan_seconds

_MOST_OPEN = 32


class Enquiries:
    """Each `about_` method returns an empty dict for the observation, which `answer` fills in."""

    def __init__(
        self, tracker: OperationTracker, loaders: Loaders, sites: Sites, patches: Patches
    ) -> None:
        lineage = Lineage()
        lineage.hook(patches)
        self._tracker, self._sites = tracker, sites
        self._leads = Leads(tracker.history, loaders, lineage)
        self._witness = Witness(sites.is_user, lineage)
        self._open: collections.deque[tuple[Json, Lead]] = collections.deque(maxlen=_MOST_OPEN)

    def about_error(self, error: BaseException, frames: list[FrameType]) -> Json:
        return self._opened(self._tracker.guarded(self._leads.of_error, error, frames))

    def about_bad_loss(self) -> Json:
        frames, bad = self._sites.user_frames(), self._tracker.first_bad_loss
        return self._opened(bad and self._tracker.guarded(self._leads.of_bad_value, bad[1], frames))

    def _opened(self, lead: Lead | None) -> Json:
        found: Json = {}
        if lead is not None:
            self._open.append((found, lead))
        return found

    def answer(self, observations: Iterable[Json], project: Project, scratch: str) -> None:
        """Surveys only the first failure with a lead, as later ones mostly follow from it."""
        asked = (
            pair for seen in observations for pair in self._open if pair[0] is seen.get("data")
        )
        question, seconds = next(asked, None), scan_seconds()
        self._open.clear()
        if question and seconds:
            found, lead = question
            survey = Survey(lead, found, self._witness, project, os.path.realpath(scratch))
            with paused():
                self._tracker.guarded(survey.run, seconds)
