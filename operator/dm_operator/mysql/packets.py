"""MySQL's packet framing for long replies, where PyMySQL's cost per packet would dominate."""

import struct

# A packet of exactly this size is continued by the next one.
FULL = 0xFFFFFF
READ_BYTES = 1 << 18
END, ERROR = 0xFE, 0xFF

_header = struct.Struct("<I").unpack_from


class Splitter:
    """Cuts a byte stream, given in chunks of any size, into packet payloads."""

    def __init__(self) -> None:
        self._held: list[bytes] = []
        self.missing = 0
        """How many bytes the packet under way still needs."""

    def feed(self, chunk: bytes) -> list[bytes]:
        self._held.append(chunk)
        self.missing -= len(chunk)
        if self.missing > 0:
            return []
        data = b"".join(self._held)
        packets = []
        at, size = 0, len(data)
        while (end := at + 4) <= size and (end := end + (_header(data, at)[0] & FULL)) <= size:
            packets.append(data[at + 4 : end])
            at = end
        self._held = [data[at:]] if at < size else []
        self.missing = end - size
        return packets


def packed_integer(data: bytes, at: int) -> tuple[int, int]:
    """The length-encoded integer at `at`, and the offset after it."""
    first = data[at]
    if first < 251:
        return first, at + 1
    end = at + {252: 3, 253: 4, 254: 9}[first]
    return int.from_bytes(data[at + 1 : end], "little"), end


def packed_bytes(data: bytes, at: int) -> tuple[bytes, int]:
    """The length-encoded string at `at`, and the offset after it."""
    size, at = packed_integer(data, at)
    return take(data, at, size), at + size


def take(data: bytes, at: int, size: int) -> bytes:
    """A slice that is never silently short."""
    if at + size > len(data):
        raise ValueError("a value runs past the end")
    return data[at : at + size]
