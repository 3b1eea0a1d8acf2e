"""Answers a replay request: chooses the recording, and what to run for it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace

from torchsleuth.findings import InputError
from torchsleuth.logs import Incident
from torchsleuth.probe import storage
from torchsleuth.replay import rungs
from torchsleuth.replay.attempts import Attempt, Plan, Runner
from torchsleuth.replay.documents import reason
from torchsleuth.replay.edits import Edits, encoded
from torchsleuth.replay.judging import outcomes, sameness
from torchsleuth.replay.judging.ladder import Ladder, inspected
from torchsleuth.replay.judging.outcomes import Verdict
from torchsleuth.replay.judging.sameness import is_outdated
from torchsleuth.replay.notebooks.replaying import (
    NotebookReplay,
    NotebookRunner,
    with_python_command,
)
from torchsleuth.replay.recordings import Recording, Store, read_recording
from torchsleuth.replay.records import FailureRecord, RunRecord
from torchsleuth.replay.request import ReplayRequest
from torchsleuth.replay.result import ReplayResult
from torchsleuth.replay.rungs import Rung
from torchsleuth.replay.summarizing import build_result
from torchsleuth.replay.targets import target_of
from torchsleuth.replay.trial_runner import TrialRunner
from torchsleuth.replay.trials import Trials, trial_seconds

_FAILURE_SHOWN = ("reproduced", "failed", "next-failure")


def run_replay(
    request: ReplayRequest,
    progress: Callable[[str], None] = lambda message: None,
    cancelled: Callable[[], bool] = lambda: False,
    investigate: Callable[[ReplayResult, Trials], None] | None = None,
) -> ReplayResult:
    """Blocks until the replay has ended, and leaves no process behind.

    If it shows a failure that edits can be tried against, `investigate` is called before it ends.
    """
    request = with_python_command(request)
    recording = choose_recording(request, Store(request.root))
    notebook = NotebookReplay.of(request, recording)
    if notebook is None:
        runner = Runner(request, progress, cancelled)
        return _run(request, runner, recording, progress, investigate)

    def in_cells(result: ReplayResult, trials: Trials) -> None:
        if investigate:
            investigate(notebook.presented(result), trials)

    result = _run(
        notebook.request,
        NotebookRunner(notebook, progress, cancelled),
        notebook.recording,
        lambda message: progress(notebook.worded(message)),
        in_cells if investigate else None,
    )
    return notebook.presented(result)


def _run(
    request: ReplayRequest,
    runner: Runner,
    recording: Recording | None,
    progress: Callable[[str], None],
    investigate: Callable[[ReplayResult, Trials], None] | None,
) -> ReplayResult:
    runner.recording = recording
    with ExitStack() as stack:
        stack.enter_context(closing(runner))
        if investigate is None or request.cursor or request.debug or not trial_seconds():
            return _Replay(request, runner).run()
        trier = stack.enter_context(closing(TrialRunner(request, runner)))
        replay = _Replay(request, runner, expect_failure=trier.warm_up)
        result = replay.run()
        if replay.shown and replay.shown.run.cause and result.outcome in _FAILURE_SHOWN:
            investigate(result, Trials(request, trier, replay.shown, progress))
        return result


def choose_recording(request: ReplayRequest, store: Store) -> Recording | None:
    if request.recording:
        named = store.get(request.recording)
        if not is_outdated(named, request.earlier):
            return named
        later = store.find(named.command, named.cwd)
        if later and later.failed and not is_outdated(later, request.earlier):
            return later
        return named
    if request.command:
        found, earlier = store.find(request.command, request.cwd), request.earlier
        if found and earlier:
            return found if found.run.failures and not is_outdated(found, earlier) else None
        return found if found and (found.failed or request.cursor) else None
    latest = [r for r in store.list() if r.run.processes][:1] if request.cursor else []
    recording = latest[0] if latest else store.last_failure()
    if recording is None:
        raise InputError(
            "no failure has been recorded here; record one with `torchsleuth run -- COMMAND`, "
            "or replay from the start with `torchsleuth replay -- COMMAND`"
        )
    return recording


def _shows(earlier: Incident, failures: tuple[FailureRecord, ...]) -> bool:
    return any(sameness.shows(earlier, failure.incident) for failure in failures)


class _Replay:
    """One replay. `expect_failure` is called before a run that is likely to fail.

    `shown` is the attempt that the result is about.
    """

    def __init__(
        self,
        request: ReplayRequest,
        runner: Runner,
        expect_failure: Callable[[], None] = lambda: None,
    ) -> None:
        self._request, self._runner, self._expect_failure = request, runner, expect_failure
        self.shown: Attempt | None = None
        self._store = Store(request.root)
        scripts = {path: script for path, (_, script) in request.scripts.items()}
        self._scripts = encoded(scripts, request.root)
        self._replacements = {**self._scripts, **encoded(request.replacements, request.root)}
        self._notes: list[str] = []
        self._is_kept = True

    def run(self) -> ReplayResult:
        request, recording = self._request, self._runner.recording
        if request.cursor:
            return self._to_cursor(recording)
        if recording and recording.run.cause and not is_outdated(recording, request.earlier):
            return self._replay(recording, recording.run.cause)
        is_edited = bool(request.earlier_texts or request.replacements)
        if not is_edited:
            self._expect_failure()
        attempt = self._explore()
        recording = self._keep(attempt)
        if recording and recording.run.cause and (is_edited or request.debug):
            return self._replay(recording, recording.run.cause)
        if is_edited:
            attempt = self._runner.attempt(
                Plan("Running the edit", "end", files=self._replacements)
            )
        attempt = self._inspected(attempt)
        return self._result(self._judge_first(attempt), attempt)

    def _explore(self) -> Attempt:
        files = encoded(self._request.earlier_texts, self._request.root)
        plan = Plan("Running from the start", "end", files=files, shown=False, records=True)
        killed = self._runner.recording
        if killed and killed.run.cause:
            # The recording is outdated, so only its command and seeds are used.
            return self._runner.attempt(plan)
        if killed and not (files or Edits(killed, self._store.root, self._scripts)):
            resume = rungs.snapshots_before(killed, killed.steps)
            onward = replace(plan, purpose="Resuming", method="snapshot", resume=resume)
            if resume and not (attempt := self._runner.attempt(onward)).resume_problem:
                return attempt
        return self._runner.attempt(plan)

    def _keep(self, attempt: Attempt) -> Recording | None:
        """Stores a failed attempt as a recording, so that the next replay can judge an edit."""
        main = attempt.run.main
        if main is None or not attempt.run.failures:
            return None
        file = attempt.folder / storage.MANIFEST
        forced = self._request.device or ("cpu" if main.replay.cuda_requested else None)
        manifest = {**json.loads(file.read_bytes()), "device": forced}
        recording = replace(read_recording(attempt.folder, self._store.root), forced_device=forced)
        try:
            storage.write_json(str(file), manifest)
            recording = self._store.adopt(recording, manifest["id"])
        except OSError as error:
            self._notes.append(f"This run could not be kept as a recording: {reason(error)}.")
            self._is_kept = False
        self._runner.recording = recording
        return recording

    def _judge_first(self, attempt: Attempt) -> Verdict:
        earlier, cause, code = self._request.earlier, attempt.run.cause, attempt.ending.exit_code
        if cause and earlier and _shows(earlier, attempt.run.failures):
            return outcomes.reproduced(cause)
        if cause:
            other = "A different failure came up" if earlier else "The run failed"
            return Verdict("failed", f"{other} {outcomes.where(cause)}.")
        if code:
            return Verdict("failed", f"The command {outcomes.describe_exit(code)}.")
        if earlier or attempt.ending.was_cut_short or attempt.has_vanished:
            return self._judge_absence(earlier, attempt)
        return Verdict("completed", "The run ended with no failure.")

    def _judge_absence(self, earlier: Incident | None, attempt: Attempt) -> Verdict:
        device = attempt.run.main.device if attempt.run.main else ""
        if why := earlier and outcomes.why_device_hides(earlier, device):
            return Verdict("hidden", why)
        if attempt.has_vanished:
            return outcomes.VANISHED
        if attempt.ending.was_cut_short:
            return Verdict("not-reached", "The replay ended before anything was shown.")
        return Verdict("not-reproduced", "The failure did not come up, which does not rule it out.")

    def _replay(self, recording: Recording, cause: FailureRecord) -> ReplayResult:
        edits = Edits(recording, self._store.root, self._replacements)
        device = self._request.device or recording.device
        ladder = Ladder(self._runner, recording, cause, device)
        rung = rungs.recall(recording, device)
        if not edits:
            self._expect_failure()
        if rung is None and edits.unkept and device == recording.device:
            note = (
                f"No copy of {edits.unkept[0]} was kept, so the failure was not reproduced first."
            )
            self._notes.append(note)
            rung = ladder.unproven_rung
        if rung and edits:
            attempt, verdict = self._verify(ladder, edits, rung)
        else:
            attempt, verdict = self._reproduce_first(ladder, recording, cause, edits, rung)
        self._notes += ladder.notes
        return self._result(verdict, self._inspected(attempt), edits)

    def _verify(self, ladder: Ladder, edits: Edits, rung: Rung) -> tuple[Attempt, Verdict]:
        budget = self._request.budget - self._runner.seconds
        return ladder.verify(edits, rung, self._replacements, budget)

    def _reproduce_first(
        self,
        ladder: Ladder,
        recording: Recording,
        cause: FailureRecord,
        edits: Edits,
        known: Rung | None,
    ) -> tuple[Attempt, Verdict]:
        device = self._request.device or recording.device
        attempt, rung = ladder.reproduce(edits, known)
        if rung:
            rungs.remember(recording, device, rung)
        if attempt.ending.was_cut_short and edits:
            # What the recorded source did says nothing about the edit.
            attempt = replace(attempt, run=RunRecord())
            return attempt, self._judge_absence(cause.incident, attempt)
        if rung and (edits or edits.touches_own_files):
            return self._verify(ladder, edits, rung)
        is_comparable = device == recording.device and not attempt.ending.was_cut_short
        if rung is None and edits.touched and is_comparable:
            self._notes.append(f"{edits.touched[0]} has changed since the run failed.")
            return self._verify(ladder, edits, known or ladder.unproven_rung)
        if edits:
            return self._without_rung(ladder, cause, edits)
        return attempt, self._judge_recurrence(cause, attempt, recurred=rung is not None)

    def _without_rung(
        self, ladder: Ladder, cause: FailureRecord, edits: Edits
    ) -> tuple[Attempt, Verdict]:
        """Runs the edit when the recorded source does not fail here, so a pass proves nothing."""
        plan = Plan("Running the edit", "step", target=ladder.target, files=self._replacements)
        attempt = self._runner.attempt(plan)
        recurred = any(ladder.is_recorded_failure(f, edits) for f in attempt.run.failures)
        if not recurred:
            self._notes.append("The recorded source does not fail here, so the edit is untested.")
        return attempt, self._judge_recurrence(cause, attempt, recurred)

    def _judge_recurrence(self, cause: FailureRecord, attempt: Attempt, recurred: bool) -> Verdict:
        seen = attempt.run.cause
        if recurred and seen:
            return outcomes.reproduced(seen)
        verdict = self._judge_absence(cause.incident, attempt)
        if seen and verdict.outcome == "not-reproduced":
            return replace(verdict, summary=outcomes.another_failure(seen))
        return verdict

    def _inspected(self, attempt: Attempt) -> Attempt:
        return attempt if self._request.debug else inspected(self._runner, attempt)

    def _to_cursor(self, recording: Recording | None) -> ReplayResult:
        for plan in self._ways_to_cursor(recording):
            attempt = self._runner.attempt(plan)
            if attempt.facts.values or attempt.ending.was_cut_short:
                break
        place = self._request.cursor
        if attempt.run.cause:
            verdict = self._judge_failure_at_cursor(recording, attempt.run.cause)
        elif attempt.facts.values:
            verdict = Verdict("completed", f"The run came to {place}.")
        else:
            verdict = Verdict("not-reached", f"The run did not come to {place}.")
        return self._result(verdict, attempt)

    def _judge_failure_at_cursor(self, recording: Recording | None, seen: FailureRecord) -> Verdict:
        earlier = self._request.earlier
        if recording and recording.run.cause:
            edits = Edits(recording, self._store.root, self._replacements)
            recurred = sameness.is_same_failure(recording.run.cause.incident, seen.incident, edits)
        else:
            recurred = earlier is not None and _shows(earlier, (seen,))
        if recurred:
            return outcomes.reproduced(seen)
        return Verdict("failed", f"The run failed {outcomes.where(seen)}.")

    def _ways_to_cursor(self, recording: Recording | None) -> Iterator[Plan]:
        """Yields plans: to the recording's latest step if unedited, then the line's first run."""
        plan = Plan("Running to the cursor", "line", files=self._replacements)
        main = recording.run.main if recording else None
        if recording and main and not Edits(recording, self._store.root, self._replacements):
            nothing = Incident("", "", "", rank=main.rank)
            last = FailureRecord(nothing, max(0, main.steps - 1), role=main.role)
            target = target_of(recording.run.cause or last, recording.run)
            resume = rungs.snapshots_before(recording, target.step)
            yield replace(plan, target=target, method="snapshot", resume=resume)
        yield plan

    def _result(
        self, verdict: Verdict, attempt: Attempt, edits: Edits | None = None
    ) -> ReplayResult:
        self.shown = attempt
        verdict = replace(verdict, notes=(*verdict.notes, *self._notes))
        result = build_result(self._request, self._runner, verdict, attempt, edits)
        return result if self._is_kept else replace(result, recording=None)
