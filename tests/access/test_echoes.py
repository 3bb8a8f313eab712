import base64
import gzip
import json
from itertools import pairwise
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from homing_pigeon.execution.network.echoes import EchoMask, UnreadableBody, echo_spellings, inflated

VALUE = 'Se/cr+et "81"<x>'
MASK = EchoMask(echo_spellings(VALUE))
CUTS = st.lists(st.integers(0, 200), max_size=30)


def divided(data, cuts):
    return [data[start:end] for start, end in pairwise([0, *sorted(cuts), None])]


@given(st.lists(st.sampled_from([VALUE, VALUE[:7], VALUE[7:], "\n", "S", "x" * 40])).map("".join), CUTS)
def test_stream_is_masked_alike_however_it_is_divided(text, cuts):
    assert b"".join(MASK.stream(divided(text.encode(), cuts))).decode() == text.replace(VALUE, "*" * len(VALUE))


@pytest.mark.parametrize(
    "echo",
    [
        *(VALUE.upper(), quote(VALUE), quote(VALUE, safe="").lower(), json.dumps(VALUE), VALUE.encode().hex()),
        *(base64.b64encode(f"{before}{VALUE}!".encode()).decode() for before in ("", "a", "ab")),
    ],
)
def test_common_encodings_are_masked(echo):
    masked = MASK.whole(echo.encode())
    assert (len(masked), b"*" * len(VALUE) in masked) == (len(echo), True)


def test_lines_pass_at_once_and_what_is_held_back_does_not_depend_on_the_secret():
    assert next(MASK.stream(iter([b"data: 1\n\n", b"never read"]))) == b"data: 1\n\n"
    right, wrong = (list(map(len, MASK.stream([b"-" * 99 + guess, b"-"]))) for guess in (b"Se/c", b"Se/x"))
    assert right == wrong


@given(st.lists(st.sampled_from([0, 1, 65_536, 200_000]), min_size=1, max_size=3), CUTS)
def test_gzip_members_are_inflated_whole_in_bounded_pieces(sizes, cuts):
    pieces = list(inflated(divided(b"".join(gzip.compress(bytes(size)) for size in sizes), cuts)))
    assert sum(map(len, pieces)) == sum(sizes)
    assert max(map(len, pieces)) <= 65_536


@pytest.mark.parametrize("body", [b"not gzip at all", gzip.compress(b"cut short", mtime=0)[:-4]])
def test_damaged_gzip_is_an_error(body):
    with pytest.raises(UnreadableBody):
        list(inflated([body]))
