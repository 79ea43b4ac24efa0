"""Checks on scalar arguments, each raising an error that names the argument."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_count(name: str, value: Any, low: int = 1, high: int | None = None) -> None:
    if isinstance(value, bool) or not isinstance(value, int | Integral):
        raise TypeError(f"{name} must be an integer; got {value!r}.")
    if int(value) < low:
        raise ValueError(f"{name} must be at least {low}; got {value}.")
    if high is not None and int(value) > high:
        raise ValueError(f"{name} must be at most {high:,}; got {value}.")


def check_positive(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, float | Real):
        raise TypeError(f"{name} must be a number; got {value!r}.")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be positive and finite; got {value}.")


def check_probability(name: str, value: Any, example: float) -> None:
    check_positive(name, value)
    if value >= 1:
        raise ValueError(f"{name} must be below 1, such as {example}; got {value}.")


def check_seed(random_state: Any) -> int:
    """An integer seed, fresh if `random_state` is None, or drawn from it if it is a generator."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**32))
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    check_count("random_state", random_state, low=0)
    return int(random_state)


def name_column(names: Sequence[str] | None, j: int, argument: str = "X") -> str:
    """How an error message refers to a column."""
    return f"Column {repr(names[j]) if names else j} of {argument}"
