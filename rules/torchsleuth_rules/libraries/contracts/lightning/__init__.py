"""Contracts of `lightning` and `pytorch_lightning`.

They are checked in the source text, so it does not matter what instantiates the classes.
"""

from torchsleuth_rules.libraries.contracts.lightning import (
    checkpoints,
    devices,
    hooks,
    imports,
    monitors,
    optimization,
    properties,
)

CONTRACTS = (
    *checkpoints.CONTRACTS,
    *devices.CONTRACTS,
    *hooks.CONTRACTS,
    *imports.CONTRACTS,
    *monitors.CONTRACTS,
    *optimization.CONTRACTS,
    *properties.CONTRACTS,
)
