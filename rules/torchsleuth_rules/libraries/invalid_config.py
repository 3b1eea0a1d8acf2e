from __future__ import annotations

import re
from collections.abc import Iterator
from difflib import get_close_matches

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Edit, Finding, Fix, Location, Related
from torchsleuth.findings.command_line import COMMAND_LINE
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.project import Project
from torchsleuth_rules.support.wording import code

_NAME = r"(?P<name>[\w./@+-]{1,200})"
_EXIT = "^the command exited"
_STRAY_KEYWORD = rf"got an unexpected keyword argument '{_NAME}'"
_CONFIGS = (".yaml", ".yml", ".json")
_COPIES = re.compile(r"(?:^|/)(?:outputs|multirun|lightning_logs|logs)/")
_PLACE = re.compile(r'in "([^"]{1,400})", line (\d{1,9}), column (\d{1,9})')
_LONGEST_MESSAGE = 240
_MOST_FILES = 400

_PROGRAM = """\
import torch
from hydra.utils import instantiate


class Encoder(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer = torch.nn.Linear(width, 2)


config = {"_target_": "__main__.Encodr", "width": 4}
model = instantiate(config)
"""


class InvalidConfig(Rule):
    """A config cannot be read or composed, or names something that is not there.

    This covers YAML and JSON that do not parse, and for Hydra, OmegaConf, LightningCLI and
    `HfArgumentParser`: an option that its group lacks, an override of a key that does not exist,
    an interpolation that leads nowhere, a `_target_` or `class_path` that cannot be imported, and
    a key that its class does not take. Where one name is much like the wrong one, the fix
    writes that.
    """

    name = "invalid-config"
    advice = ("Check the name against the config; Hydra prints it with `--cfg job`.",)
    signatures = (
        Signature(rf"In '[^']{{1,200}}': Could not (?:find|load|override) '(?:[\w/]*/)?{_NAME}'"),
        Signature(rf"Could not (?:override|load|delete) '{_NAME}'|Cannot find primary config '"),
        Signature(r"Could not (?:append to|delete from) config|You must specify '|Error merging '"),
        Signature(rf"Error locating target '{_NAME}'"),
        Signature(rf"Interpolation key '{_NAME}' not found"),
        Signature(rf"(?:Key '|Missing key ){_NAME}(?:' (?:is )?not in | full_key)"),
        Signature("", exception=r"^(?:omegaconf|hydra)\.errors\.(?!Instantiation)"),
        Signature("", exception=r"^(?:ruamel\.)?yaml\.\w+\.(?:Scanner|Parser|Composer)Error$"),
        Signature("", exception="JSONDecodeError$"),
        Signature(rf"{_STRAY_KEYWORD}.{{0,200}}Error in call to target"),
        Signature(rf"Error in call to target.{{0,400}}{_STRAY_KEYWORD}"),
        Signature(rf"not used by the HfArgumentParser: \['(?:--)?{_NAME}'"),
        Signature(rf"error: unrecognized arguments: (?:--)?{_NAME}"),
        Signature(rf"error: .{{0,300}}(?:key|option) .{_NAME}. is not (?:expected|accepted)"),
        Signature(rf"error: .{{0,300}}does not accept (?:nested )?\w+ '{_NAME}'"),
        Signature(
            "error: (?:Validation failed|Parser key|Problems? |argument -|the following arg)"
        ),
        Signature(rf"error: .{{0,300}}class_path '{_NAME}': (?:module|No module|Expected a dot)"),
        Signature(rf'error: .{{0,300}}Parser key "{_NAME}": Expected'),
        Signature(_EXIT),
        Signature(r"Error in call to target '[\w.]*?(?P<built>\w+)'", priority=-4),
    )
    examples = (
        Example(
            bad=_PROGRAM,
            fixed=_PROGRAM.replace("Encodr", "Encoder"),
            raises="Error locating target",
            near_misses=(_PROGRAM.replace("(config)", "(config, _target_=Encoder)"),),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        return map(self._refusal, facts.operations("config.error"))

    def diagnose(self, failure: Failure) -> Finding | None:
        incident, facts = failure.incident, failure.facts
        name = failure.details.get("name") or ""
        seen = facts.operations("config.error", "config.doubt") if facts else []
        if shown := next((op for op in seen if _is_shown(op, failure, name)), None):
            return self._refusal(shown)
        if failure.details.keys() == {"built"}:
            return self._unbuilt(failure) if facts and not failure.stack else None
        if re.search(_EXIT, incident.message) or "JSON" in incident.exception:
            return None
        message = " ".join(incident.message.split("\n")[: 1 + incident.headline.endswith(":")])
        place = facts and (_marked(incident.message, facts.project) or _only_mention(name, failure))
        meant = _like_key(name, facts) if facts and name and not place else ""
        return self.finding(
            message[:_LONGEST_MESSAGE] + (f"; the config has {code(meant)}" if meant else ""),
            place or failure.site,
            certainty="likely" if place or (meant and failure.site) else "unknown",
        )

    def _unbuilt(self, failure: Failure) -> Finding | None:
        """Blames the `_target_` line, the only known place when Hydra omits the traceback."""
        target = re.compile(rf"^[^#]*_target_.*\b{failure.details['built']}\b")
        places = _lines_matching(target, failure.facts.project) if failure.facts else []
        return self.finding(
            " ".join(failure.incident.message.split("\n")[:2])[:_LONGEST_MESSAGE],
            next(iter(places), None),
            certainty="unknown",
            related=[Related(place, "another config builds it") for place in places[1:4]],
            advice=["Replay, or set `HYDRA_FULL_ERROR=1`, to see where it is raised."],
        )

    def _refusal(self, operation: Operation) -> Finding:
        message, name, meant = (_text(operation, key) for key in ("message", "name", "meant"))
        span = operation.operands["message"].span
        fix = None
        if meant and name in span.text:
            edit = Edit(span.location, span.text.replace(name, meant, 1))
            fix = Fix(f"Change {code(name)} to {code(meant)}", (edit,), "the name is misspelled")
        return self.finding(message, span.location, raised_at=operation.location, fixes=[fix])


def _text(operation: Operation, name: str) -> str:
    return getattr(operation.value(name), "value", None) or ""


def _is_shown(operation: Operation, failure: Failure, name: str) -> bool:
    """Whether the run failed on this config error that the interpreter found."""
    own, incident = _text(operation, "name"), failure.incident
    if re.search(_EXIT, incident.message):
        command = failure.facts.project.buffers.get(COMMAND_LINE, "") if failure.facts else ""
        script = operation.trace.path.rpartition("/")[2].removesuffix(".py")
        return operation.name == "config.error" and script in str(command)
    if own:
        return f".{name}".endswith(f".{own}") or f"/{own}".endswith(f"/{name}")
    place = operation.operands["message"].location
    if "JSON" in incident.exception:
        return f"line {place.line} " in incident.message and place.path.endswith(".json")
    marks = [mark[1] for mark in _PLACE.finditer(incident.message)]
    is_there = all(m.startswith("<") or m.endswith(place.path.rpartition("/")[2]) for m in marks)
    return is_there and bool(re.search("yaml|Scanner|Parser|Problems? ", incident.headline, re.I))


def _configs(project: Project) -> list[str]:
    paths = (path for path in project.survey if path.endswith(_CONFIGS))
    return [path for path in paths if not _COPIES.search(path)][:_MOST_FILES]


def _marked(message: str, project: Project) -> Location | None:
    """The place that a YAML parser names first."""
    if mark := _PLACE.search(message):
        spelled = "/" + mark[1].replace("\\", "/")
        paths = [path for path in _configs(project) if spelled.endswith(f"/{path}")]
        return Location(max(paths, key=len), int(mark[2])) if paths else None
    return None


def _lines_matching(pattern: re.Pattern[str], project: Project) -> list[Location]:
    return [
        Location(path, number)
        for path in _configs(project)
        for number, line in enumerate(project.lines(path), 1)
        if pattern.match(line)
    ]


def _only_mention(name: str, failure: Failure) -> Location | None:
    """Returns the one config line that mentions `name`. A missing key is not searched for."""
    if not (name and failure.facts) or re.match("Key '|Missing key", failure.incident.message):
        return None
    project = failure.facts.project
    word = (
        name
        if re.search("target|Interpolation|class_path", failure.incident.headline)
        else name.rpartition(".")[2]
    )
    found = _lines_matching(re.compile(rf"^[^#]*(?<![\w.]){re.escape(word)}(?![\w.])"), project)
    command = str(project.buffers.get(COMMAND_LINE, ""))
    found = [place for place in found if place.path in command] or found
    return found[0] if len(found) == 1 else None


def _like_key(name: str, facts: Facts) -> str:
    trees = [operation.result for operation in facts.operations("config.read")]
    keys: set[str] = set()
    for tree in trees:
        entries = getattr(tree, "entries", {})
        keys.update(map(str, entries))
        trees += entries.values()
    return next(iter(get_close_matches(name, sorted(keys - {name}), 1, 0.7)), "")
