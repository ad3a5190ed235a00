"""The generator behind every random draw that is given no seed of its own."""

import os

import numpy as np

Seed = int | np.random.Generator | None

_shared = np.random.default_rng()
_seeded = False


def seed(value: int | None) -> None:
    """Make the draws that follow repeatable, or with None, unpredictable again."""
    global _shared, _seeded
    _shared, _seeded = np.random.default_rng(value), value is not None


def generator(source: Seed = None) -> np.random.Generator:
    return _shared if source is None else np.random.default_rng(source)


def draw_u(source: Seed = None) -> float:
    """A number strictly between 0 and 1, which float32 holds exactly."""
    return int(generator(source).integers(1, 2**24)) / 2**24


def _after_fork() -> None:
    # Workers that nobody seeded must not all repeat their parent's draws.
    if not _seeded:
        seed(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
