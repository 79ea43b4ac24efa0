"""The `random_state` argument."""

from typing import Any

import numpy as np

from ._checks import check_count


def check_seed(random_state: Any) -> int:
    """An integer seed, fresh if `random_state` is None."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**32))
    check_count("random_state", random_state, low=0)
    return int(random_state)
