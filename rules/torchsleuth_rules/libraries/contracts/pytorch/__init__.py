"""Requirements of torch itself that can be checked without shapes.

If a contract lists no errors, a failed run is left to the rules and to blame, which try edits.
"""

from torchsleuth_rules.libraries.contracts.pytorch import (
    arguments,
    gradients,
    inference,
    loading,
    optimizers,
    precision,
)

_PARTS = (arguments, gradients, inference, loading, optimizers, precision)
CONTRACTS = tuple(contract for part in _PARTS for contract in part.CONTRACTS)
