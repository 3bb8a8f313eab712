"""The short way from JSON to a typed value must give what pydantic gives, or leave the value to it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ConfigDict, TypeAdapter, ValidationError

from homing_pigeon.control.exact_values import Between, NotExact, from_json


@dataclass(frozen=True)
class Pair:
    a: int
    b: Path | None


HINTS = [
    *(int, float, bool, str, Path, Any, Pair, list[Pair], dict[Literal["a", "b"], int], float | str, list[str] | None),
    *(Annotated[int, Between(1, 3)] | None, Literal["a"] | Literal["b"] | None, tuple[int, ...]),
]
ADAPTERS = [TypeAdapter(tuple[hint], config=ConfigDict(val_json_bytes="base64")) for hint in HINTS]
NAMES = st.sampled_from(["a", "b", "1"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 4) | st.just(1.0) | NAMES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(VALUES)
def test_it_agrees_with_pydantic(value):
    for hint, adapter in zip(HINTS, ADAPTERS, strict=True):
        try:
            exact = from_json(hint, value)
        except NotExact:
            continue
        assert repr(exact) == repr(adapter.validate_python((value,))[0])


def test_nested_values_are_rebuilt():
    assert from_json(list[Pair], [{"a": 1, "b": "x"}, {"a": 2, "b": None}]) == [Pair(1, Path("x")), Pair(2, None)]
    assert from_json(bytes, "-_8=") == b"\xfb\xff"


@pytest.mark.parametrize("number", [0, 4])
def test_a_number_out_of_range_is_refused_by_both(number):
    with pytest.raises(NotExact):
        from_json(Annotated[int, Between(1, 3)], number)
    with pytest.raises(ValidationError):
        TypeAdapter(Annotated[int, Between(1, 3)]).validate_python(number)
