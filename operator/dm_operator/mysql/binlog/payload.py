"""Compressed transactions: one event, of up to a gigabyte, that holds ordinary events in zstd."""

import struct
from collections.abc import Iterator
from typing import cast

import zstandard

from dm_operator.mysql.binlog.bodies import HEADER
from dm_operator.mysql.packets import FULL, packed_bytes, packed_integer

_COMPRESSION, _ZSTD, _NONE = 2, 0, 255
# zstd takes no limit on its output, so the input is rationed: this can grow to 16 MB at most.
_SIP = 512
_LARGEST_EVENT = 1 << 30


class Payload:
    """Unpacks the event piece by piece. `start` is where its data begins in the first piece."""

    def __init__(self, first: bytes) -> None:
        fields = {}
        at = HEADER
        while first[at]:
            code, at = packed_integer(first, at)
            fields[code], at = packed_bytes(first, at)
        self.start = at + 1
        compression, _ = packed_integer(fields[_COMPRESSION], 0)
        if compression not in (_ZSTD, _NONE):
            raise ValueError(f"it uses the unknown compression {compression}")
        self._zstd = None
        if compression == _ZSTD:
            self._zstd = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)
        self._buffer = bytearray()

    def events(self, piece: memoryview) -> Iterator[bytes]:
        for at in range(0, len(piece), _SIP):
            sip = piece[at : at + _SIP]
            self._buffer += self._zstd.decompress(sip) if self._zstd else sip
            while len(buffer := self._buffer) >= HEADER:
                (size,) = struct.unpack_from("<I", buffer, 9)
                if not HEADER <= size <= _LARGEST_EVENT:
                    raise ValueError("a compressed event has an impossible size")
                if len(buffer) < size:
                    break
                if size >= FULL:  # handed over rather than copied, as the parser does
                    event, self._buffer = cast(bytes, buffer), buffer[size:]
                    del buffer[size:]
                else:
                    event = bytes(memoryview(buffer)[:size])
                    del buffer[:size]
                yield event

    @property
    def drained(self) -> bool:
        return not self._buffer
