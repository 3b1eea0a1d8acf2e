"""Whole replays of small programs, always on a system that forbids user namespaces."""

import json
import sys
from pathlib import Path
from textwrap import dedent

import pytest
from tests.isolation.servers import Outside
from tests.replay.processes import contents

from torchsleuth.replay import launching
from torchsleuth.replay.replaying import run_replay
from torchsleuth.replay.request import ReplayRequest

FILES = {"out/best.pt": "best", "out/logs/run.txt": "old\n", "config.json": "{}"}


class Sandbox:
    def __init__(self, root, restrict):
        self.root, self.restrict = root, restrict

    def write(self, name, text, mode=0o644):
        (self.root / name).write_text(dedent(text).lstrip())
        (self.root / name).chmod(mode)

    def replay(self, *command, **options):
        before = self._state()
        result = run_replay(ReplayRequest(self.root, command=command or None, **options))
        assert self._state() == before
        return result

    def python(self, program, python=sys.executable, **options):
        self.write("train.py", f"import json, os, subprocess, sys\n{dedent(program)}")
        return self.replay(python, "train.py", **options)

    def value(self, program, **options):
        """The program's `result`, and what was held back."""
        result = self.python(f"{dedent(program)}\nprint(json.dumps(result))", **options)
        assert result.outcome == "completed", result.output
        return json.loads(result.output.splitlines()[-1]), dict(result.held_back)

    def shell(self, script, **options):
        """What the script printed, and what was held back."""
        self.write("start.sh", f"set -e\n{dedent(script)}\n{sys.executable} -c pass")
        result = self.replay("bash", "start.sh", **options)
        assert result.outcome == "completed", result.output
        return result.output, dict(result.held_back)

    def _state(self):
        found = contents(self.root)
        return {path: (*found[path], path.lstat().st_mode) for path in found}


@pytest.fixture
def sandbox(write_project, tmp_path, monkeypatch):
    supervisor = launching._SUPERVISOR

    def restrict(*names):
        (tmp_path / "supervisor.py").write_text(
            f"import runpy\nrunpy.run_path({str(Path(__file__).with_name('restricted.py'))!r})"
            f"['forbid']({['namespaces', *names]})\n"
            f"runpy.run_path({str(supervisor)!r}, run_name='__main__')"
        )

    restrict()
    monkeypatch.setattr(launching, "_SUPERVISOR", tmp_path / "supervisor.py")
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return Sandbox(write_project(FILES), restrict)


@pytest.fixture(params=["traced", "untraced"])
def any_sandbox(request, sandbox):
    """Untraced and with no Landlock, it has only what Windows has."""
    if request.param == "untraced":
        sandbox.restrict("ptrace", "landlock")
    return sandbox


@pytest.fixture
def outside(tmp_path):
    with Outside(tmp_path) as servers:
        yield servers
