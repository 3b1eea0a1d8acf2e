"""Parsing costs hundreds of times more than reading, so most of a large log is passed over."""

from torchsleuth.logs.skimming.allowance import Allowance
from torchsleuth.logs.skimming.passages import Passage
from torchsleuth.logs.skimming.skimmer import Skimmer
from torchsleuth.logs.skimming.tally import Tally

__all__ = ["Allowance", "Passage", "Skimmer", "Tally"]
