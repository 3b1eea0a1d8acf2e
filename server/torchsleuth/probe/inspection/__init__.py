"""Looks closely at a program near its failure, and describes what it saw as JSON.

`torchsleuth.replay.observations` reads that JSON and documents it. Importing this loads no torch.
"""

from .pausing import paused

__all__ = ["paused"]
