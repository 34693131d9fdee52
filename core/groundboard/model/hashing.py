"""Content hashes. They are stored, so changing one needs a migration."""

import secrets
from hashlib import blake2b

import numpy as np
import orjson

from groundboard.model.arrays import Ids

BLANK_HASH = 0
"""The hash of a text that is empty or only whitespace."""


def hash_bytes(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest(), "little", signed=True)


def hash_text(text: str) -> int:
    return BLANK_HASH if not text or text.isspace() else hash_bytes(text.encode())


def hash_values(*parts: object) -> int:
    return hash_bytes(orjson.dumps(parts))


def generate_random_id() -> int:
    return secrets.randbits(63)


def combine_hashes(columns: list[Ids]) -> Ids:
    """Combine `columns` into one order-dependent hash per row, using the mixing step of SplitMix64."""
    mixed = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        mixed = (mixed ^ column.view(np.uint64)) + np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        mixed ^= mixed >> np.uint64(31)
    return mixed.view(np.int64)
