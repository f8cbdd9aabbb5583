"""A shape's bytes stored as their difference from the shape before, so that small edits stay small.

A patch is the CRC-32 of its result, then any number of parts. A part is three little-endian 32-bit
numbers (the count of new bytes, and the start and length of a run to copy from the old bytes),
followed by the new bytes. It yields the new bytes, then the run.
"""

import struct
import zlib

import numpy as np

_CHECKSUM, _PART = struct.Struct("<I"), struct.Struct("<III")
_SHORTEST_RUN = 32  # two corners
_MOST_SEARCHES = 1000  # each may scan all the old bytes; what is left after them is stored whole


class PatchError(ValueError):
    """The patch is damaged, or was made for other bytes."""


def make_patch(old: bytes, new: bytes) -> bytes:
    """The patch that turns `old`, which may be empty, into `new`."""
    parts, done, at = [_CHECKSUM.pack(zlib.crc32(new))], 0, 0
    for _ in range(_MOST_SEARCHES if old else 0):
        if at + _SHORTEST_RUN > len(new):
            break
        start = old.find(new[at : at + _SHORTEST_RUN])
        if start < 0:
            at += max(_SHORTEST_RUN, (at - done) // 8)
            continue
        back = _common_length(memoryview(old)[:start][::-1], memoryview(new)[done:at][::-1])
        start, at = start - back, at - back
        length = _common_length(memoryview(old)[start:], memoryview(new)[at:])
        parts += [_PART.pack(at - done, start, length), new[done:at]]
        done = at = at + length
    if done < len(new):
        parts += [_PART.pack(len(new) - done, 0, 0), new[done:]]
    return b"".join(parts)


def apply_patch(old: bytes, patch: bytes) -> bytes:
    """Undo `make_patch`.

    Raises
    ------
    PatchError
        If the result is not what the patch was made from.
    """
    pieces, at = [], _CHECKSUM.size
    while at + _PART.size <= len(patch):
        count, start, length = _PART.unpack_from(patch, at)
        at += _PART.size + count
        pieces += [memoryview(patch)[at - count : at], memoryview(old)[start : start + length]]
    new = b"".join(pieces)
    if at != len(patch) or not patch.startswith(_CHECKSUM.pack(zlib.crc32(new))):
        raise PatchError
    return new


def _common_length(first: memoryview, second: memoryview) -> int:
    """How many bytes at their starts are equal."""
    length = min(len(first), len(second))
    differs = np.asarray(first[:length]) != np.asarray(second[:length])
    return int(differs.argmax()) if differs.any() else length
