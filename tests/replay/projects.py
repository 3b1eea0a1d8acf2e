"""A training program in a folder, to be recorded, edited and replayed. Needs only the checkout."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

from torchsleuth.probe import storage
from torchsleuth.replay.commands import probe_environment
from torchsleuth.replay.recordings import Store
from torchsleuth.replay.replaying import run_replay
from torchsleuth.replay.request import ReplayRequest

FORMAT_1 = Path(__file__).with_name("fixtures") / "format-1"
IMPORTS = """\
import math, os, random, sys, time
import numpy as np, torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, TensorDataset
"""


def rewrite(file, **fields):
    file.write_text(json.dumps({**json.loads(file.read_text()), **fields}))


@dataclass
class TrainingProject:
    root: Path
    command: tuple

    @classmethod
    def write(cls, write_project, python, text, files):
        """`files` are named as in `model_py`."""
        others = {".".join(name.rsplit("_", 1)): content for name, content in files.items()}
        root = write_project({"train.py": IMPORTS + dedent(text), **others})
        return cls(root, (python, "train.py"))

    @property
    def store(self):
        return Store(self.root)

    @property
    def recording(self):
        return self.store.list()[0]

    def start(self, device=None, **options):
        """Starts the command in the environment that `torchsleuth run` gives it."""
        base = {"PYTHONHASHSEED": "7", **os.environ}
        manifest = storage.new_manifest(str(self.root), str(self.root), self.command, base, device)
        storage.create_recording(manifest)
        environment = probe_environment(base, {storage.RUN_VARIABLE: json.dumps(manifest)})
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(self.command, cwd=self.root, env=environment, **pipes, **options)

    def record(self, device=None, **options):
        with self.start(device, **options) as process:
            out, err = process.communicate()
        return subprocess.CompletedProcess(self.command, process.returncode, out, err)

    def replay(self, **options):
        return run_replay(ReplayRequest(self.root, **options))

    def outcomes_of(self, edits):
        """`edits` are pairs of old and new text, each tried by itself."""
        return [self.replay(replacements={"train.py": self.edited(*e)}).outcome for e in edits]

    def edited(self, old, new, path="train.py"):
        text = (self.root / path).read_text()
        assert old in text
        return text.replace(old, new)

    def edit(self, old, new, path="train.py"):
        (self.root / path).write_text(self.edited(old, new, path))

    def line(self, text, path="train.py"):
        lines = (self.root / path).read_text().splitlines()
        return next(number for number, line in enumerate(lines, 1) if text in line)
