"""What recording adds to a run's memory, on the host and on a GPU.

    python tests/benchmarks/recording_memory.py [--device cuda] [--steps N]

An autoencoder of 50 million weights trains under Adam with a mean squared error, whose scalar
shares the storage of the unreduced loss. It runs plain, then recorded with snapshots as frequent
as they can be, so that the peak is the worst one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = """
import json, resource, sys, torch
from torch import nn

device, steps = sys.argv[1], int(sys.argv[2])
model = nn.Sequential(*[nn.Linear(4096, 4096) for _ in range(3)]).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-5)
for step in range(steps):
    x = torch.randn(4096 if device == "cuda" else 16, 4096, device=device)
    optimizer.zero_grad()
    nn.functional.mse_loss(model(x), x).backward()
    optimizer.step()
peaks = {"host": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10}
if device == "cuda":
    peaks["GPU"] = torch.cuda.max_memory_allocated() / 2**20
print(json.dumps(peaks))
"""


def peaks(launcher, device, steps):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(PROGRAM)
        output = subprocess.check_output(
            [*launcher, sys.executable, "train.py", device, str(steps)],
            cwd=folder,
            env={**os.environ, "TORCHSLEUTH_SNAPSHOT_SPACING": "0"},
        )
    return json.loads(output)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--steps", type=int, default=80)
    options = parser.parse_args()
    plain = peaks([], options.device, options.steps)
    run = [sys.executable, "-m", "torchsleuth", "run", "--"]
    recorded = peaks(run, options.device, options.steps)
    print("peak MB    plain  recorded   ratio")
    for place, size in plain.items():
        print(f"{place:<7}{size:>9,.0f}{recorded[place]:>10,.0f}{recorded[place] / size:>8.3f}")


if __name__ == "__main__":
    main()
