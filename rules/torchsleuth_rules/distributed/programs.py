"""Pieces of the example programs."""

from textwrap import indent

ONE_RANK = """
import os
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
"""
JOIN = 'dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)\n'
_TRAINING = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(4, 8)
        self.block = nn.Linear(8, 8)
        self.head = nn.Linear(8, 1)

    def forward(self, x):
        h = self.stem(x)
        return self.head({hidden})
{method}
model = {model}
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(3):
    x = torch.randn(2, 4)
    loss = {loss}
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


def training(
    hidden: str = "self.block(h)",
    options: str = "",
    loss: str = "model(x).sum()",
    method: str = "",
    model: str = "DistributedDataParallel(Net(){options})",
) -> str:
    parts = {"hidden": hidden, "loss": loss, "method": method and f"\n{method}\n"}
    return ONE_RANK + JOIN + _TRAINING.format(model=model.format(options=options), **parts)


_TWO_RANKS = """
def work(rank, folder):
    dist.init_process_group("gloo", f"file://{{folder}}/meeting", world_size=2, rank=rank)
    model = DistributedDataParallel(nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(rank)
    for step in range(6):
        loss = {forward}(torch.randn(8, 4)).square().mean()
        optimizer.zero_grad()
        loss.backward()
{before_step}        optimizer.step()
{after}    torch.save(model.module.weight, f"{{folder}}/{{rank}}.pt")

with tempfile.TemporaryDirectory() as folder:
    torch.multiprocessing.start_processes(work, (folder,), nprocs=2, start_method="fork")
    weights = [torch.load(f"{{folder}}/{{rank}}.pt") for rank in range(2)]
"""


def on_two_ranks(forward: str = "model", before_step: str = "", after: str = "") -> str:
    parts = {
        "before_step": before_step and indent(f"{before_step}\n", " " * 8),
        "after": after and indent(f"{after}\n", " " * 4),
    }
    imports = ONE_RANK.replace("import os", "import os\nimport tempfile")
    imports = imports.replace("from torch.utils.checkpoint import checkpoint\n", "")
    return imports + _TWO_RANKS.format(forward=forward, **parts)
