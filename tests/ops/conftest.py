import os
import time

import numpy as np
import pytest

# The seconds that all of the property tests share. Without it, each takes a few fixed seeds.
FUZZ_SECONDS = float(os.environ.get("FUSEWRIGHT_FUZZ_SECONDS", "0"))


@pytest.fixture
def for_seeds(request):
    """Call `check(random)` for each seed in turn."""
    sharing = sum("for_seeds" in getattr(item, "fixturenames", ()) for item in request.session.items)

    def run(check, count):
        deadline = time.monotonic() + FUZZ_SECONDS / sharing
        seed = 0
        while seed < count or time.monotonic() < deadline:
            try:
                check(np.random.default_rng(seed))
            except Exception as error:
                error.add_note(f"with seed {seed}")
                raise
            seed += 1

    return run
