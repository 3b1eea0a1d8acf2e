"""Templates for the example programs of the shape rules."""

_IMPORTS = """
import torch
import torch.nn.functional as F
from torch import nn
"""

# Nine samples in batches of four leave a last batch of one.
ON_LOADER = """
from torch.utils.data import DataLoader, TensorDataset

loader = DataLoader(TensorDataset(torch.randn(9, 6), torch.rand(9)), batch_size=4)"""


def program(*lines: str) -> str:
    return "\n".join((_IMPORTS, *lines, ""))
