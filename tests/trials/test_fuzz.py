import random

import pytest

from . import size
from .fuzz import CHOOSERS, TARGETS, WORDS


@pytest.mark.parametrize("name", TARGETS)
def test_target_holds_on_seeded_input(name):
    rng = random.Random(9)
    for _ in range(size(150, 1500, full=1500)):
        parts = [rng.choice(WORDS) if rng.random() < 0.8 else rng.randbytes(2) for _ in range(20)]
        TARGETS[name](rng.randbytes(40) if name in CHOOSERS else b"".join(parts))
