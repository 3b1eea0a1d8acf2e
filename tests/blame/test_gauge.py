"""The value that two failures say a number should have."""

import pytest

from torchsleuth.blame.gauge import gauged
from torchsleuth.findings import Setback

PRODUCT = "mat1 and mat2 shapes cannot be multiplied (4x68 and {}x2)"
RESHAPE = "shape '[4, {}, 5]' is invalid for input of size 120"
CHUNK = "The size of tensor a (14) must match the size of tensor b ({})"


@pytest.mark.parametrize(
    ("message", "printed", "sizes", "tried", "closing"),
    [
        (PRODUCT, (38, 41), (68, 38), (2, 3), [12]),
        (RESHAPE, (2, 3), (40, 120), (2, 3), [6]),
        (CHUNK, (4, 7), (14, 4), (16, 28), [53, 54, 55, 56, 57, 58, 59]),
    ],
    ids=["a multiple", "a size that is not printed", "a size that was rounded"],
)
def test_two_runs_give_the_numbers_that_would_fit(message, printed, sizes, tried, closing):
    gauge = gauged(Setback("then", *map(message.format, printed)), sizes, *tried)
    assert [number for number in range(200) if gauge.closes(number)] == closing


@pytest.mark.parametrize("after", [PRODUCT.format(38).replace("x2", "x3"), "another error"])
def test_a_failure_that_leaves_the_two_sizes_tells_nothing(after):
    assert gauged(Setback("then", PRODUCT.format(38), after), (68, 38), 2, 3) is None
