"""The server trusts nothing in the probe's JSON."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.support.origins import path_back

from torchsleuth.findings import InputError
from torchsleuth.replay.observations import Observation, parse_line_values, parse_observation

KEYS = st.sampled_from(
    [
        "operands",
        "origin",
        "origins",
        "inputs",
        "stack",
        "path",
        "line",
        "shape",
        "layer",
        "minimum",
    ]
)
LEAVES = st.none() | st.booleans() | st.integers(-1, 3) | st.floats() | st.text(max_size=3)
JSON = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=20
)


@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(st.dictionaries(KEYS, JSON))
def test_any_document_is_read(document):
    assert isinstance(parse_observation({**document, "version": 1}), Observation)
    assert isinstance(parse_line_values([document]), tuple)


def test_malformed_fields_are_dropped_and_origins_cannot_form_a_cycle():
    seen = parse_observation(
        {
            "version": 1,
            "message": 5,
            "stack": [{"path": "a.py"}, {"path": "b.py", "line": 2}],
            "origins": [{"inputs": [1]}, {"inputs": [0, 1]}],
            "operands": [{"origin": 1, "minimum": "-inf", "shape": "wide"}],
        }
    )
    (operand,) = seen.operands
    assert (seen.message, str(seen.site), len(seen.stack)) == ("", "b.py:2", 1)
    assert (operand.minimum, operand.shape, len(path_back(operand))) == (-math.inf, None, 2)


@pytest.mark.parametrize("document", [None, [], {"version": 2}])
def test_another_version_is_refused(document):
    with pytest.raises(InputError, match="another version"):
        parse_observation(document)
