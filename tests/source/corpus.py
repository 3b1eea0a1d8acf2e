"""Every program that the rules and tests hold, as `{path: text}`, and a check of one in memory."""

from functools import cache
from pathlib import Path

from tests.support.annotated import read_cases
from tests.support.samples import CHECKOUT

from torchsleuth.engine.engine import Engine
from torchsleuth.engine.registry import installed_rules
from torchsleuth.engine.settings import Settings
from torchsleuth.source.project import Project

EVERY_RULE = Settings(select=frozenset(installed_rules().rules))
_NOWHERE = Path(__file__).with_name("no-such-folder")
_EXAMPLES = {
    f"{name}-{number}": example
    for name, rule in installed_rules().rules.items()
    for number, example in enumerate(rule.examples)
}


@cache
def projects():
    return {
        folder.parent.name: {
            file.relative_to(folder).as_posix(): file.read_text("utf-8")
            for file in sorted(folder.rglob("*.*"))
            if file.suffix in (".py", ".yaml", ".yml", ".json", ".toml", ".ini")
        }
        for folder in sorted((CHECKOUT / "tests/projects").glob("*/project"))
    }


def faulty_programs():
    """Those whose fault the source shows."""
    bad = {name: {"train.py": example.bad} for name, example in _EXAMPLES.items() if example.static}
    return bad | projects()


def all_programs():
    texts = (text for e in _EXAMPLES.values() for text in (e.bad, e.fixed, *e.near_misses))
    annotated = sorted((CHECKOUT / "tests/source/programs").glob("*.txt"))
    return [
        *({"train.py": text} for text in texts),
        *projects().values(),
        *(files for file in annotated for files in read_cases(file).values()),
    ]


def in_memory(files):
    return Project(_NOWHERE, buffers=files, paths=())


def check_everything(project, engine=None):
    return (engine or Engine()).check(project, EVERY_RULE)
