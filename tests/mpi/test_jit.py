"""`fusewright.jit` with a communicator."""

import os
import re
from pathlib import Path

import pytest

pytest.importorskip("jax")


@pytest.fixture(scope="module")
def seen(on_ranks):
    return on_ranks(2, "rank_jit.py")


@pytest.mark.parametrize("how", ["plain", "explicit axes", "wrapped"])
def test_each_rank_passes_and_gets_its_own_shards(seen, how):
    for rank, own in enumerate(seen):
        assert own[how] == [[9, 6], [[2 * rank + 2, 2]] * 3, [[0, rank]]]


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("wrong mesh", "Error: .*is for 4 devices, but the communicator has 2 ranks"),
        ("wrong mesh on one", "Error: .*is for 3 devices, but the communicator has 2 ranks"),
        ("uneven shards", r"Error: the ranks were given different programs.*f32\[3,2\].*f32\[2,2\]"),
        ("untraceable on one", "(Error: rank 1 failed: )?TypeError: dot_general"),
        ("work before", "Error: .*outside the shard_map.*write the whole function as one jax.shard_map"),
        ("work after", "Error: .*outside the shard_map.*write the whole function as one jax.shard_map"),
        ("no map", "Error: the function has no shard_map"),
    ],
)
def test_refusals_reach_every_rank(seen, how, cause):
    assert all(re.match(cause, own[how]) for own in seen), [own[how] for own in seen]


if os.environ.get("FUSEWRIGHT_ALL_RANK_TESTS"):

    @pytest.mark.parametrize(("name", "ranks"), [("train", 2), ("heat", 4)])
    def test_an_example_prints_what_it_does_on_one_rank(launch, name, ranks):
        script = Path(__file__).parents[2] / "examples" / f"{name}_on_ranks.py"
        (status, printed), (_, alone) = launch(ranks, script), launch(1, script)
        figures, expected = ([float(each) for each in re.findall(r"\d+\.\d+", text)] for text in (printed, alone))
        assert status == 0 and len(expected) >= 5 and figures == pytest.approx(expected, rel=1e-2), printed
