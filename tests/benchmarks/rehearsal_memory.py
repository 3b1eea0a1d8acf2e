"""A rehearsal's peak, against what torch's profiler measures in a plain run on the CPU.

    python tests/benchmarks/rehearsal_memory.py

Simulated CUDA counts dropout and attention as a GPU's kernels would, so the transformer with
dropout is also rehearsed with `--device cpu`, which counts the kernels that the profiler sees.
"""

import json
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

PROFILED = """
import itertools, runpy, torch

with torch.profiler.profile(profile_memory=True) as profile:
    runpy.run_path("train.py")
events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
print(max(itertools.accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns()))))
"""


def peaks(program, device):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(program)

        def output(*words):
            variables = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "TORCHSLEUTH_TRIAL_SECONDS": "0"}
            command = [sys.executable, *words]
            return subprocess.run(command, cwd=folder, env=variables, capture_output=True).stdout

        rehearse = ("-m", "torchsleuth", "rehearse", "--format", "json", "--device", device)
        report = json.loads(output(*rehearse, "--", sys.executable, "train.py"))
        return int(output("-c", PROFILED)), report["rehearsal"]["memory"]["peak"]


def main():
    subjects = runpy.run_path(Path(__file__).parents[1] / "support/memory_subjects.py")["subjects"]
    rows = [(name, program, "simulated-cuda") for name, program in subjects().items()]
    dropping = subjects(dropout=0.1)["transformer"]
    rows += [("with dropout", dropping, device) for device in ("cpu", "simulated-cuda")]
    print(f"{'peak MiB':<15}{'device':<16}profiler  rehearsal   ratio")
    for name, program, device in rows:
        measured, counted = (size / 2**20 for size in peaks(program, device))
        print(f"{name:<15}{device:<16}{measured:>8.1f}{counted:>11.1f}{counted / measured:>8.3f}")


if __name__ == "__main__":
    main()
