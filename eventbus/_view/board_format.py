"""What the TensorBoard sink and `eventbus import` both know of TensorBoard's files."""

import struct

from crc32c import crc32c

HEAD, FOOT = 12, 4
"""The bytes of a record before its data, which are a length and its checksum, and those of the data's checksum."""
MASK = 0xA282EAD8


def head_for(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + checksum(packed)


def checksum(data: bytes) -> bytes:
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + MASK) & 0xFFFFFFFF)
