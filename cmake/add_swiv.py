"""Gives a device library the checksum section that the NPU's loader may ask for.

The section comes last, and has no name. It holds "SWIV", the CRC-32 of the loadable segments as
they lie in memory, and eight zeros. The format is that of ggml's Hexagon backend.
"""

import struct
import sys
import zlib
from pathlib import Path

_SECTION_TYPE = 0xD3574956
_CONTENT_BYTES = 16
_SECTION_COUNT_AT = 48


def with_checksum(library: bytes) -> bytes:
    """The section headers must end the file, as lld leaves them."""
    segments_at, sections_at = struct.unpack_from("<II", library, 28)
    segment_bytes, segments, section_bytes, sections = struct.unpack_from("<4H", library, 42)
    if sections_at + sections * section_bytes != len(library):
        raise ValueError("the file does not end with its section headers")
    file = bytearray(library)
    struct.pack_into("<H", file, _SECTION_COUNT_AT, sections + 1)
    checksum = 0
    for at in range(segments_at, segments_at + segments * segment_bytes, segment_bytes):
        kind, offset, _, _, stored, loaded = struct.unpack_from("<6I", file, at)
        if kind == 1:
            checksum = zlib.crc32(file[offset : offset + stored].ljust(loaded, b"\0"), checksum)
    content_at = len(file) + section_bytes
    file += struct.pack("<10I", 0, _SECTION_TYPE, 0, 0, content_at, _CONTENT_BYTES, 0, 0, 0, 0)
    return bytes(file) + struct.pack("<4sI8x", b"SWIV", checksum)


def without_checksum(library: bytes) -> bytes:
    """Undoes `with_checksum`, for tests that change a library."""
    section_bytes, sections = struct.unpack_from("<HH", library, _SECTION_COUNT_AT - 2)
    file = bytearray(library[: -section_bytes - _CONTENT_BYTES])
    struct.pack_into("<H", file, _SECTION_COUNT_AT, sections - 1)
    return bytes(file)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_bytes(with_checksum(path.read_bytes()))
