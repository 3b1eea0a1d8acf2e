"""Every model, on seeded random operands, against what torch and NumPy really do."""

import os
import re
from functools import cache
from typing import NamedTuple

import pytest
from tests.source.ops import oracle
from tests.source.ops.einops_templates import EINOPS
from tests.source.ops.layer_templates import LAYERS
from tests.source.ops.numpy_templates import MIXED, SCALARS, SPELLINGS
from tests.source.ops.programs import write_program
from tests.source.ops.tensor_templates import CONTENTS, NUMPY, TORCH

from torchsleuth.source.calls import MODELS

SEEDS = int(os.environ.get("TORCHSLEUTH_TEST_SEEDS", "6"))
MOST_SEEDS = 200
FAMILIES = {"torch": TORCH, "numpy": NUMPY, "layers": LAYERS, "einops": EINOPS}
FAMILIES["contents"] = CONTENTS

# An error in these words must have been foreseen, and as this kind.
FORESEEN = {
    "broadcast-mismatch": r"must match the size of tensor b|shape of the mask|broadcast together",
    "matmul-shape-mismatch": r"shapes cannot be multiplied|first two dimensions of batch2",
    "reshape-size-mismatch": r"is invalid for input of size|cannot reshape array|Shape mismatch",
    "dimension-out-of-range": r"Wrong shape: expected",
    "invalid-argument": r"Halving dimension|at most half of|Padding size should|2D attn_mask",
    "concat-shape-mismatch": r"Sizes of tensors must match|stack expects each tensor",
    "layer-input-mismatch": r"channels instead|running_mean should contain|Expected hidden",
    "loss-shape-mismatch": r"to match target batch_size|must be the same as input size",
    "dtype-mismatch": r"must have the same dtype|one of the following scalar types",
    "batchnorm-single-sample": r"more than 1 value per channel",
    "non-scalar-conversion": r"cannot be converted to Scalar",
    "empty-random-range": r"low >= high|expects 'from' to be less",
}


class Outcome(NamedTuple):
    errors: list
    operations: set


def compare(program, *, foresees=True):
    """The analysis, whether the program ran, and where the two disagree."""
    analysis, real = oracle.analyze(program), oracle.run(program)
    loud = [conflict for conflict in analysis.conflicts if conflict.variant != "broadcast"]
    if isinstance(real, Exception):
        kinds = [kind for kind, words in FORESEEN.items() if re.search(words, str(real))]
        return (
            analysis,
            False,
            [f"missed {kinds[0]}: {real}"] if kinds and foresees and not loud else [],
        )
    wrong = [f"false {conflict.kind}: {conflict.message}" for conflict in loud if conflict.certain]
    wrong += oracle.false_claims(analysis.values.get("result"), real["result"])
    return analysis, True, wrong or list(oracle.false_relations(analysis.values, real))


@cache
def outcome(template):
    errors, operations, has_run = [], set(), False
    for seed in range(MOST_SEEDS):
        if seed >= SEEDS and has_run:
            break
        program = write_program(template, seed)
        analysis, ran, wrong = compare(program)
        errors += [f"{claim}\n{program}" for claim in wrong[:1]]
        if ran and oracle.is_informative(analysis.values.get("result")):
            has_run = True
            operations |= analysis.operations
    return Outcome(
        errors if has_run else [f"never runs with a known result: {template}"], operations
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_claims_hold_and_conflicts_match_errors(family):
    errors = [error for template in FAMILIES[family] for error in outcome(template).errors[:1]]
    assert not errors, "\n".join(errors)


@pytest.mark.parametrize("family", FAMILIES)
def test_claims_hold_when_operands_are_partly_unknown(family):
    programs = (
        write_program(template, seed, hides=True)
        for template in FAMILIES[family]
        for seed in range(SEEDS // 2)
        if ".chunk(" not in template  # An unknown size is taken to fill every chunk.
    )
    errors = [f"{wrong[0]}\n{p}" for p in programs if (wrong := compare(p, foresees=False)[2])]
    assert not errors, "\n".join(errors)


@pytest.mark.parametrize(
    "templates", [SCALARS, SPELLINGS, MIXED], ids=["scalars", "options", "mixed"]
)
def test_numpy_is_not_taken_for_torch(templates):
    programs = dict.fromkeys(
        write_program(template, seed, hides=seed % 3 == 2)
        for template in templates
        for seed in range(SEEDS)
    )
    results = {program: compare(program, foresees=False) for program in programs}
    errors = [f"{wrong[0]}\n{program}" for program, (_, _, wrong) in results.items() if wrong]
    assert not errors, "\n".join(errors)
    assert sum(ran for _, ran, _ in results.values()) > 0.8 * len(programs)


def test_every_operation_is_compared():
    compared = {
        name
        for templates in FAMILIES.values()
        for template in templates
        for name in outcome(template).operations
    }
    registered = {model.name for model in MODELS.values() if _is_ours(model.function)}
    # These cannot run without a GPU.
    on_gpu = {name for name in registered if "cuda" in name or name == "Tensor.pin_memory"}
    assert sorted(registered - compared - on_gpu) == []
    operations = {name.rpartition(".")[2].rstrip("_") for name in registered & compared}
    assert len(operations) >= 250


def _is_ours(function):
    return ".source.ops." in getattr(function, "func", function).__module__
