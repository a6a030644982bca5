"""A real binlog, damaged at every byte, gives a clear error and never a wrong row."""

import contextlib
import os
import random
import struct
import tracemalloc

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from dm_operator.mysql.binlog.decoder import RowDecoder
from dm_operator.mysql.binlog.events import Commit, Rows
from dm_operator.mysql.binlog.parser import Parser
from dm_operator.mysql.packets import Splitter
from dm_operator.problem import Problem
from tests.mysql.binlog_sample import START, record, replay, sealed

XID, TABLE_MAP, WRITE_ROWS, GTID, PAYLOAD = 16, 19, 30, 33, 40


@pytest.fixture(scope="module")
def sample(source):
    return record(source)


def made(code, body=b"", flags=0):
    return sealed(struct.pack("<IBIIIH", 0, code, 1, 0, 0, flags) + body)


def damaged(data):
    for at in range(len(data)):
        yield data[:at]
        yield data[:at] + bytes([data[at] ^ 2 << at % 7]) + data[at + 1 :]


def test_damage_at_any_byte_is_caught_before_anything_wrong_is_returned(sample):
    events, schema = sample
    intact = replay(events, schema, [])
    assert sum(isinstance(item, list) for item in intact) == 4
    for index, data in enumerate(events):
        for bad in damaged(data):
            seen = []
            with pytest.raises(Problem, match=r"binlog\.000001") as caught:
                replay([*events[:index], bad], schema, seen)
            assert not caught.value.transient
            assert seen == intact[: len(seen)]


def test_damage_under_a_right_checksum_raises_nothing_but_problems(sample):
    events, schema = sample
    rng = random.Random(0)
    for index, data in enumerate(events):
        variants = list(damaged(data[:-4]))
        for _ in range(int(os.environ.get("MUTATIONS", "20"))):
            bad = bytearray(data[:-4])
            for at in rng.choices(range(len(bad)), k=3):
                bad[at] = rng.choice([0, 1, 251, 254, 255, rng.randrange(256)])
            variants.append(bytes(bad))
        for bad in variants:
            with contextlib.suppress(Problem):
                replay([*events[:index], sealed(bad), *events[index + 1 : index + 3]], schema, [])


def test_a_row_cut_short_is_never_returned(sample):
    events, schema = sample
    parser = Parser(START)
    for rows in [event for data in events for event in parser.feed(data) if type(event) is Rows]:
        decoder, body = RowDecoder(rows.table, schema), rows.body
        for size in range(1, len(body)):
            rows.body = body[:size]
            with pytest.raises(Problem, match="cannot be read"):
                decoder.decode(rows)


@pytest.mark.parametrize(
    ("event", "reason"),
    [(made(26, b"\1\0\4lost"), "BinlogIncident"), (made(200), "UnknownBinlogEvent")],
)
def test_events_that_hide_changes_stop_the_stream(sample, event, reason):
    events, schema = sample
    with pytest.raises(Problem, match=r"binlog\.000001:\d+") as caught:
        replay([events[0], event], schema, [])
    assert caught.value.reason == reason


def test_an_unknown_event_marked_ignorable_is_skipped(sample):
    events, schema = sample
    mixed = [events[0], made(200, flags=0x80), *events[1:]]
    assert replay(mixed, schema, []) == replay(events, schema, [])


def test_offsets_keep_growing_in_a_transaction_that_passes_4_gb(sample):
    first = {data[4]: data for data in reversed(sample[0])}
    parser = Parser(START)
    list(parser.feed(sample[0][0]))
    end = 2**32 - len(first[GTID]) - 10
    for data in (first[code] for code in (GTID, TABLE_MAP, WRITE_ROWS, XID)):
        end += len(data)
        list(parser.feed(sealed(data[:13] + struct.pack("<I", end % 2**32) + data[17:-4])))
    assert parser.position.offset == end > 2**32


def compressed_transaction(events, rows):
    """A parser inside a transaction, and the payload that completes it with `rows` inserts."""
    first = {data[4]: data for data in reversed(events)}
    parser = Parser(START)
    list(parser.feed(events[0]))
    list(parser.feed(first[GTID]))

    def inner(code, padding=0):
        data = first[code][:-4] + bytes(padding)
        return data[:9] + struct.pack("<I", len(data)) + data[13:]

    zstd = zstandard.ZstdCompressor().compressobj()
    insert = inner(TABLE_MAP) + inner(WRITE_ROWS, padding=1 << 16)
    parts = [*(zstd.compress(insert) for _ in range(rows)), zstd.compress(inner(XID)), zstd.flush()]
    return parser, made(PAYLOAD, b"\2\1\0\0" + b"".join(parts))


def test_a_compressed_transaction_is_unpacked_in_bounded_memory(sample):
    parser, payload = compressed_transaction(sample[0], rows=4000)
    tracemalloc.start()
    try:
        size = sum(len(event.body) for event in parser.feed(payload) if type(event) is Rows)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size > 250 << 20
    assert peak < 50 << 20
    assert parser.position.gtids


@pytest.mark.parametrize("last_piece", [0, 1, 3, 4, 5, 60])
@pytest.mark.parametrize("intact", [True, False])
def test_a_payload_in_pieces_commits_only_with_its_checksum(sample, last_piece, intact):
    parser, payload = compressed_transaction(sample[0], rows=2)
    payload = payload[:-1] + bytes([payload[-1] ^ (not intact)])
    cut = len(payload) - last_piece
    seen = list(parser.feed(payload[:cut], more=True))
    with contextlib.nullcontext() if intact else pytest.raises(Problem, match="checksum"):
        seen += parser.feed(payload[cut:])
    assert (Commit() in seen, bool(parser.position.gtids)) == (intact, intact)


@given(st.lists(st.binary(max_size=9)), st.integers(1, 20))
def test_packets_are_the_same_however_the_bytes_arrive(packets, step):
    data = b"".join(struct.pack("<I", len(packet) | 7 << 24) + packet for packet in packets)
    splitter = Splitter()
    chunks = (data[at : at + step] for at in range(0, len(data), step))
    assert [packet for chunk in chunks for packet in splitter.feed(chunk)] == packets
