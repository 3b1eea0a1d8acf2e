"""Runs small programs under the probe's inspector and devices, each in a fork of one process.

As a script, this is that process, and so runs on Python 3.7 as well.
"""

import atexit
import json
import os
import runpy
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from textwrap import dedent

SERVER = Path(__file__).parents[2] / "server"
PREAMBLE = "import numpy as np, torch; from torch import nn; import torch.nn.functional as F\n"


def old_python():
    import pytest

    return os.environ.get("TORCHSLEUTH_TEST_OLD_PYTHON") or pytest.skip("no old torch is named")


class Probed:
    """How a program ended. `result` is its global of that name, and `line` finds its comments."""

    def __init__(self, source, answer):
        self._lines = source.splitlines()
        self.error = answer["error"]
        self.traceback = answer["traceback"]
        self.result = answer["result"]
        self.document = answer["observation"]

    @property
    def observation(self):
        from torchsleuth.replay.observations import parse_observation

        assert self.document is not None, self.traceback
        return parse_observation(self.document)

    def line(self, mark):
        (number,) = (n for n, text in enumerate(self._lines, 1) if text.endswith("# " + mark))
        return number


class Prober:
    def __init__(self, python=sys.executable):
        self._process = subprocess.Popen(
            [python, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": str(SERVER), "PYTHONDONTWRITEBYTECODE": "1"},
        )
        atexit.register(self._process.communicate)

    def run(self, source, device=None, inspect=True):
        """The program finds torch, `nn`, `F`, `np` and the `inspector` among its globals."""
        source = PREAMBLE + dedent(source)
        self._process.stdin.write(json.dumps([source, device, inspect]).encode() + b"\n")
        self._process.stdin.flush()
        return Probed(source, json.loads(self._process.stdout.readline()))


def _run_here(folder, source, device, inspect):
    from torchsleuth.probe import devices
    from torchsleuth.probe.inspection.sites import LIBRARY
    from torchsleuth.probe.inspector import install

    os.dup2(2, 1)
    os.chdir(folder)
    script = os.path.join(os.path.realpath(folder), "train.py")
    Path(script).write_text(source, encoding="utf-8")
    if device:
        devices.install(device)
    inspector = install(folder, device or "") if inspect else None
    answer = {"error": None, "traceback": "", "result": None, "observation": None}
    # The program's own frames are the only ones that count as the user's.
    if inspector:
        inspector._sites.kinds[__file__] = LIBRARY
        inspector.start()
    try:
        answer["result"] = runpy.run_path(script, {"inspector": inspector}).get("result")
        answer["observation"] = inspector and inspector.non_finite()
    except Exception as error:
        answer["error"] = f"{type(error).__name__}: {error}"
        answer["traceback"] = traceback.format_exc()
        answer["observation"] = inspector and inspector.describe(error)
    Path(folder, "answer.json").write_text(json.dumps(answer, allow_nan=False))


def _serve():
    import torch

    torch.optim.SGD([torch.zeros(1)], lr=1)  # Its first use imports half of torch.
    for line in sys.stdin:
        with tempfile.TemporaryDirectory() as folder:
            child = os.fork()
            if not child:
                try:
                    _run_here(folder, *json.loads(line))
                except BaseException:
                    traceback.print_exc()
                os._exit(0)
            os.waitpid(child, 0)
            answer = Path(folder, "answer.json")
            print(answer.read_text() if answer.exists() else "{}", flush=True)


if __name__ == "__main__":
    _serve()
