"""What a training step costs under the inspector and the stand-in devices, in CPU time.

Run it as `python tests/benchmarks/inspection_cost.py`.
"""

import contextlib
import time
import warnings
from pathlib import Path

import torch
from torch import nn

from torchsleuth.probe import devices
from torchsleuth.probe.inspector import install

ROUNDS = 5


def milliseconds_per_step(width, steps, device):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
    model = nn.Sequential(nn.Embedding(100, width), layer, nn.Linear(width, 100)).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    tokens = torch.randint(100, (16, 32)).to(device)
    started = time.process_time()
    for _ in range(steps):
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return (time.process_time() - started) * 1000 / steps


@contextlib.contextmanager
def inspected():
    with contextlib.closing(install(str(Path(__file__).parent))) as inspector:
        inspector.start()
        yield


@contextlib.contextmanager
def standing_in(name):
    devices.install(name)
    yield
    devices.uninstall()


SETTINGS = {
    "plain": (contextlib.nullcontext, "cpu"),
    "detect_anomaly": (torch.autograd.detect_anomaly, "cpu"),
    "inspector": (inspected, "cpu"),
    "cpu": (lambda: standing_in("cpu"), "cuda"),
    "simulated-cuda": (lambda: standing_in("simulated-cuda"), "cuda"),
}


def main():
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for width, steps in ((16, 20), (256, 3)):
        best = dict.fromkeys(SETTINGS, float("inf"))
        for name, (setting, device) in [*SETTINGS.items()] * ROUNDS:
            with setting():
                best[name] = min(best[name], milliseconds_per_step(width, steps, device))
        ratios = ", ".join(f"{name} {best[name] / best['plain']:.2f}x" for name in list(best)[1:])
        print(f"a step of {best['plain']:.1f} ms: {ratios}")


if __name__ == "__main__":
    main()
