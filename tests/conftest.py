"""Fixtures for every test. Tests marked `cuda` need nothing here but pytest."""

import functools
import os
import signal
import subprocess
import sys
import tempfile
from hashlib import sha256
from pathlib import Path
from textwrap import dedent

import pytest

WARM_PYTHON = Path(__file__).parent / "replay" / "warm_python.py"

os.environ.setdefault("OMP_NUM_THREADS", "1")
# Trying edits starts a second interpreter, so a test that is about that asks for it.
os.environ.setdefault("TORCHSLEUTH_TRIAL_SECONDS", "0")
# A shell's background job ignores Ctrl+C, and so would every program that the tests interrupt.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def write_project(tmp_path):
    """Writes `{path: text or bytes}` into a fresh folder, and returns that folder."""

    def write(files):
        root = tmp_path / "project"
        for path, content in files.items():
            file = root / path
            file.parent.mkdir(parents=True, exist_ok=True)
            is_text = isinstance(content, str)
            file.write_bytes(dedent(content).lstrip("\n").encode() if is_text else content)
        root.mkdir(exist_ok=True)
        return root

    return write


@pytest.fixture(scope="session")
def log_of(programs, tmp_path_factory):
    """Gives what a project's `train.py` prints. Each project runs once, whichever worker asks."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "logs"
    folder.mkdir(exist_ok=True)

    def log(root, *, simulated_cuda=False):
        files = sorted(file for file in root.rglob("*") if file.is_file())
        project = [(file.relative_to(root).as_posix(), file.read_bytes()) for file in files]
        kept = folder / sha256(repr((project, simulated_cuda)).encode()).hexdigest()
        if not kept.exists():
            printed = programs.run(root / "train.py", simulated_cuda=simulated_cuda).log
            draft = kept.with_suffix(f".{os.getpid()}")
            draft.write_text(printed.replace(str(root), "\0"))
            draft.replace(kept)
        return kept.read_text().replace("\0", str(root))

    return log


@pytest.fixture(scope="session")
def programs():
    """Runs training programs under real torch, paying for its import once."""
    from tests.support.programs import ProgramRunner

    with ProgramRunner() as runner:
        yield runner


@pytest.fixture(scope="session")
def warm():
    """Gives, for an interpreter, the path of a quick stand-in for it."""
    from torchsleuth.probe.protection.programs import ALLOW_VARIABLE, allowed

    started = []

    @functools.cache
    def start(python):
        folder = Path(tempfile.mkdtemp(dir=scratch))
        address, stand_in = folder / "socket", folder / "quick"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen([python, WARM_PYTHON, "serve", address], **pipes))
        assert started[-1].stdout.readline() == b"ready\n"
        # A replay would hold back the connection to a process that is not its own.
        os.environ[ALLOW_VARIABLE] = ",".join([*allowed(), str(address), stand_in.name])
        client = f'"{sys.executable}" -IS "{WARM_PYTHON}" call "{address}"'
        stand_in.write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        stand_in.chmod(0o755)
        return str(stand_in)

    with tempfile.TemporaryDirectory() as scratch:
        yield start
        for process in started:
            process.communicate()
