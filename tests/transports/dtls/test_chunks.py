import heapq
import random
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from homing_pigeon.transports.dtls.chunks import CHUNK_BYTES, SILENCE_SEC, WINDOW, Chunks, SessionError, TooLarge


def carry(messages, seed, loss):
    """Over a simulated path that loses, repeats and reorders. Returns what arrived, and the records that it took."""
    chance, now, ends = random.Random(seed), 0.0, [Chunks(1 << 21, 0), Chunks(1 << 21, 0)]
    needed = max(ends[0].send(message) for message in messages)
    flying, arrived, records = [], [], 0
    while ends[0].confirmed < needed:
        for side, end in enumerate(ends):
            for record in end.records_due(now):
                records += side == 0
                for _ in range((chance.random() > loss) + (chance.random() < 0.05)):
                    heapq.heappush(flying, (now + chance.uniform(0.01, 0.03), 1 - side, record))
        now = min(ends[0].due_at, ends[1].due_at, *(flight[0] for flight in flying[:1]))
        while flying and flying[0][0] <= now:
            _, side, record = heapq.heappop(flying)
            arrived += ends[side].receive(record, now)
    return arrived, records


@given(
    st.lists(st.sampled_from([0, 1, CHUNK_BYTES, CHUNK_BYTES + 1, 9 * CHUNK_BYTES]), min_size=1, max_size=12),
    st.integers(),
)
def test_messages_arrive_whole_once_and_in_order(sizes, seed):
    messages = [random.Random(number).randbytes(size) for number, size in enumerate(sizes)]
    assert carry(messages, seed, loss=0.15)[0] == messages


def test_only_what_was_lost_is_sent_again():
    arrived, records = carry([bytes(1000 * CHUNK_BYTES)], seed=1, loss=0.1)
    assert arrived == [bytes(1000 * CHUNK_BYTES)]
    assert records < 1250


def test_no_more_than_a_window_is_in_flight():
    chunks = Chunks(1, 0)
    chunks.send(bytes(10 * WINDOW * CHUNK_BYTES))
    assert len(list(chunks.records_due(0))) == WINDOW


def test_chunks_past_the_window_are_not_kept():
    chunks = Chunks(100, 0)
    chunks.receive(struct.pack("!BQ", 2, WINDOW) + b"too early", 0)
    arrived = [chunks.receive(struct.pack("!BQ", 2, number) + b"x", 0) for number in range(WINDOW)]
    assert arrived == [[b"x"]] * WINDOW


def test_the_documented_frames():
    chunks = Chunks(100, 0)
    chunks.receive(bytes.fromhex("02 0000000000000002") + b"third", 0)
    assert chunks.receive(bytes.fromhex("02 0000000000000000") + b"first", 0) == [b"first"]
    chunks.send(b"R")
    assert list(chunks.records_due(0)) == [
        bytes.fromhex("03 0000000000000001 0000000000000002"),
        bytes.fromhex("02 0000000000000000") + b"R",
    ]


def test_a_message_past_the_limit_is_refused_before_it_ends():
    with pytest.raises(TooLarge):
        Chunks(10, 0).receive(struct.pack("!BQ", 1, 0) + bytes(11), 0)


def test_a_peer_that_talks_but_confirms_nothing_is_given_up():
    chunks = Chunks(10, 0)
    chunks.send(b"a reply")
    list(chunks.records_due(0))
    chunks.receive(struct.pack("!BQQ", 3, 0, 0), SILENCE_SEC)
    with pytest.raises(SessionError):
        list(chunks.records_due(SILENCE_SEC + 1))


@given(st.lists(st.binary(max_size=30) | st.builds(struct.Struct("!BQQ").pack, *[st.integers(0, 4)] * 3)))
def test_any_records_either_break_the_session_or_confirm_only_what_was_sent(records):
    chunks = Chunks(1000, 0)
    sent = chunks.send(b"one chunk")
    list(chunks.records_due(0))
    try:
        for record in records:
            chunks.receive(record, 0)
    except SessionError:
        return
    assert chunks.confirmed <= sent
