"""The helpers that the guide gives to other people's rules are part of the interface."""

import pkgutil
import re
from importlib import import_module
from pathlib import Path

from torchsleuth_rules import support

GUIDE = Path(__file__).parents[3] / "docs" / "adding-a-rule.md"


def test_every_helper_in_the_guide_exists():
    section = GUIDE.read_text().partition("## Helpers")[2].partition("\n## ")[0]
    rows = "\n".join(line for line in section.splitlines() if line.startswith("|"))
    named = re.findall(r"`(\w+)\.(\w+)`", rows)
    assert named
    for module, name in named:
        assert callable(getattr(import_module(f"{support.__name__}.{module}"), name))


def test_the_map_of_the_helpers_names_every_module():
    modules = {module.name for module in pkgutil.iter_modules(support.__path__)}
    assert modules - set(re.findall(r"\w+", support.__doc__)) == set()
