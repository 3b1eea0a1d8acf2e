import math
import re

import pytest

from torchsleuth.replay.observations import Observation, Value, Violation
from torchsleuth.reports.page import charts


def texts(drawing):
    return re.findall(r"<span[^>]*>([^<]+)<", drawing)


def test_the_histogram_marks_invalid_values_and_shows_absent_valid_ones():
    violation = Violation(low=0, high=2, count=4, total=9, histogram=((1, 2), (2, 3), (3, 4)))
    drawing = charts.histogram(violation)
    assert texts(drawing) == ["value", "count", "0", "0", "1", "2", "2", "3", "3", "4 invalid"]


def test_a_wide_valid_range_is_one_bar():
    violation = Violation(low=0, high=999, count=1, total=50, histogram=((3, 49), (1000, 1)))
    assert texts(charts.histogram(violation))[2:] == ["0 to 999", "49", "1000", "1 invalid"]


@pytest.mark.parametrize(
    ("operation", "first", "second", "clashing"),
    [
        ("add", (8, 1, 5), (3, 7), ["5", "7"]),
        ("linear", (20, 1024), (64, 784), ["1024", "784"]),
        ("matmul", (2, 3, 4), (2, 5, 6), ["4", "5"]),
        ("conv2d", (10, 24, 24, 3), (12, 3, 3, 3), ["24", "3"]),
        ("cross_entropy", (8, 5), (6,), ["8", "6"]),
    ],
)
def test_only_the_axes_that_must_agree_are_marked(operation, first, second, clashing):
    operands = tuple(Value(name="x", shape=shape, device="cpu") for shape in (first, second))
    observation = Observation(message="sizes differ", operation=operation, operands=operands)
    assert re.findall(r'clash">(\d+)', charts.aligned_shapes(observation)) == clashing


def test_the_loss_curve_ends_at_the_failure_and_leaves_out_nan():
    drawing = charts.loss_curve([(0, 2.0), (5, 0.5), (6, math.nan)], failing_step=7)
    assert texts(drawing) == ["2", "0.5", "step 0", "fails at step 7"]


@pytest.mark.parametrize(("is_rehearsed", "places"), [(False, [0, 1, 100]), (True, [0, 50, 100])])
def test_the_steps_that_a_rehearsal_skipped_take_no_room(is_rehearsed, places):
    drawing = charts.loss_curve([(0, 2.0), (1, 1.0), (100, 0.5)], None, is_rehearsed)
    points = re.search(r'points="([^"]+)', drawing)[1].split()
    assert [float(point.split(",")[0]) for point in points] == places
    assert ("rehearsed" in drawing) == is_rehearsed


def test_a_shape_that_is_drawn_in_another_order_says_so():
    operands = tuple(Value(name="x", shape=shape, device="cpu") for shape in ((8, 64), (16, 32)))
    drawing = charts.aligned_shapes(Observation(operation="linear", operands=operands))
    assert re.findall(r"its shape (.*?) is rearranged", drawing) == ["(16, 32)"]
