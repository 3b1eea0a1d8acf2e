"""What a rehearsal of a long run costs, against that run's set-up, its steps and its memory.

    python tests/benchmarks/rehearsal_cost.py

Memory is the most that all of a command's processes hold together, the rehearsal's own included.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

STEPS_ALLOWED, STEPS_TIMED = 200, 60
PROGRAM = """\
import sys, time
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

class Samples(Dataset):
    def __init__(self, size):
        self.size = size
    def __len__(self):
        return self.size
    def __getitem__(self, index):
        return {sample}, index % 10

epochs, size = int(sys.argv[1]), int(sys.argv[2])
device = "cuda" if torch.cuda.is_available() else "cpu"
model = {model}.to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
started = time.perf_counter()
for epoch in range(epochs):
    model.train()
    for x, y in DataLoader(Samples(size), batch_size=32, shuffle=True):
        loss = nn.functional.cross_entropy(model(x.to(device)), y.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if epoch % 5 == 4:
        model.eval()
        with torch.no_grad():
            for x, y in DataLoader(Samples(size // 10), batch_size=32):
                print((model(x.to(device)).argmax(1) == y.to(device)).sum().item())
        torch.save(model.state_dict(), "model.pt")
print(time.perf_counter() - started)
"""
MLP = "nn.Sequential(*[m for _ in range({0}) for m in (nn.Linear({1}, {1}), nn.GELU())])"
CONVOLUTIONAL = """nn.Sequential(
    nn.Conv2d(3, 32, 3, padding=1),
    *[m for _ in range(4) for m in (nn.Conv2d(32, 32, 3, 1, 1), nn.BatchNorm2d(32), nn.ReLU())],
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
)"""
TRANSFORMER = """nn.Sequential(
    nn.Embedding(1000, 128),
    *[nn.TransformerEncoderLayer(128, 4, 512, batch_first=True) for _ in range(3)],
    nn.Flatten(),
    nn.Linear(128 * 64, 10),
)"""
SUBJECTS = {
    "toy": (MLP.format(2, 64), "torch.randn(64)"),
    "mlp": (MLP.format(8, 2048), "torch.randn(2048)"),
    "convolutional": (CONVOLUTIONAL, "torch.randn(3, 48, 48)"),
    "transformer": (TRANSFORMER, "torch.randint(0, 1000, (64,))"),
}


def cost(folder, *words):
    """Seconds, peak bytes and the last line printed."""
    variables = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, *words], cwd=folder, env=variables, stdout=output)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.02)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, words)
        output.seek(0)
        return time.perf_counter() - started, peak, output.read().splitlines()[-1]


def main():
    print(f"{'':<15}step ms  set-up s  rehearsal s  of the allowance  memory, of the run's")
    for name, (model, sample) in SUBJECTS.items():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "train.py").write_text(PROGRAM.format(model=model, sample=sample))
            plain, memory, training = cost(folder, "train.py", "1", str(32 * STEPS_TIMED))
            rehearse = ("-m", "torchsleuth", "rehearse", "--", sys.executable)
            seconds, peak, _ = cost(folder, *rehearse, "train.py", "100", "1000003")
        set_up, step = plain - float(training), float(training) / STEPS_TIMED
        share = seconds / (set_up + STEPS_ALLOWED * step)
        print(
            f"{name:<15}{step * 1000:>7.1f}{set_up:>10.1f}{seconds:>13.1f}"
            f"{share:>18.2f}{peak / memory:>22.2f}"
        )


if __name__ == "__main__":
    main()
