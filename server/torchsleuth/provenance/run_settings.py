"""Collects the settings of a failed run, from its source, config files and command."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from torchsleuth.findings import InputError
from torchsleuth.findings.command_line import COMMAND_LINE
from torchsleuth.provenance.graph import Graph
from torchsleuth.provenance.settings import Setting, flattened, settings_in
from torchsleuth.source.facts import Facts
from torchsleuth.source.library.command_line import assignments_in, flags_in, words_for
from torchsleuth.source.library.configs import SUFFIXES, ConfigFile, read_tree
from torchsleuth.source.project import Project
from torchsleuth.source.workspace import MAX_CONFIG_BYTES

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Observation

# Runs leave copies of their config in these.
_OUTPUTS = re.compile(r"(?:^|/)(?:outputs?|multirun|lightning_logs|logs|runs|wandb|mlruns)/")
_MOST_FILES = 60


def configured(
    graph: Graph,
    facts: Facts,
    script: str,
    observation: Observation | None,
    files_read: Collection[str] | None,
) -> Graph:
    found = observation.settings if observation else ()
    return replace(
        graph,
        given=_settings_of_run(facts, script, files_read),
        seen={(setting.name.rpartition(".")[2], setting.value) for setting in found},
        is_measured=observation is not None,
    )


def _settings_of_run(
    facts: Facts, script: str, files_read: Collection[str] | None
) -> list[Setting]:
    """Collects the settings. Without a replay, the files that were read are guessed by name."""
    project = facts.project
    trace = next((t for t in facts.traces if t.is_script and t.path == script), None)
    known = settings_in(trace) if trace else []
    words = words_for(script, lambda path: _text(project, path))
    typed = [(flag.name, flag.as_value()) for flag in flags_in(words or [])]
    typed += [
        (k.text.lstrip("+"), word.as_value(k.text)) for k, word in assignments_in(words or [])
    ]
    others = [s for key, value in typed[::-1] for s in flattened(value, (*key.split("."),))]
    paths: Iterable[str] = files_read or ()
    if files_read is None and words is not None:
        paths = [word.text.rpartition("=")[2].removeprefix("./") for word in words]
        configs = islice((path for path in project.survey if path.endswith(SUFFIXES)), _MOST_FILES)
        paths = [p for p in configs if facts.files.mentions(p.rpartition("/")[2])] + paths
    elif files_read is None:
        read = {
            op.result.origins[0].location.path
            for op in facts.operations("config.read")
            if op.result.origins
        }
        paths = (p for p in project.survey if p not in read and not _OUTPUTS.search(p))
        paths = sorted(paths, key=lambda path: path.endswith(".json"))
        # Another command may have composed the config otherwise.
        known = [replace(setting, is_in_force=False) for setting in known]
    inside = (path for path in paths if path.endswith(SUFFIXES) and not re.match(r"/|\.\.", path))
    for path in reversed([*islice(inside, _MOST_FILES)]):
        others += _settings_of_file(project, path)
    places = {setting.span.location for setting in known}
    return known + [replace(s, is_in_force=False) for s in others if s.span.location not in places]


def _settings_of_file(project: Project, path: str) -> Iterator[Setting]:
    if text := _text(project, path):
        yield from flattened(read_tree(ConfigFile(path, text)), ())


def _text(project: Project, path: str) -> str | None:
    try:
        text = project.text(path) if path != COMMAND_LINE or path in project.buffers else None
    except InputError:
        return None
    return text if len(text or "") <= MAX_CONFIG_BYTES else None
