"""`fusewright.jit` with a communicator."""

import re
from pathlib import Path

import pytest

pytest.importorskip("jax")
pytestmark = pytest.mark.more_ranks


@pytest.fixture(scope="module")
def seen(on_ranks):
    return on_ranks(2, "rank_jit.py")


@pytest.mark.parametrize("how", ["plain", "explicit axes", "wrapped"])
def test_each_rank_passes_and_gets_its_own_shards(seen, how):
    for rank, own in enumerate(seen):
        assert own[how] == [[9, 6], [[2 * rank + 2, 2]] * 3, [[0, rank]]]


def test_work_around_the_map(seen):
    for own in seen:
        assert own["work after"] == [[10, 7]] and own["stated shardings"] == [[15, 12]]


def test_a_broadcast_gives_every_rank_the_shard_of_its_source(seen):
    assert [own["broadcast"] for own in seen] == [[2, 1], [2, 1]]


def test_a_ref_holds_a_shard(seen):
    assert [own["ref"] for own in seen] == [[4, 3], [5, 3]]


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("wrong mesh", "Error: .*is for 4 devices, but the communicator has 2 ranks"),
        ("wrong mesh on one", "Error: .*is for 3 devices, but the communicator has 2 ranks"),
        ("uneven shards", r"Error: the ranks were given different programs.*f32\[3,2\].*f32\[2,2\]"),
        ("untraceable on one", "(Error: rank 1 failed: )?TypeError: dot_general"),
        ("work before", "Error: .*could be whole or a rank's shard; do that work inside the map"),
        ("own devices", "Error: .*is for 1 device.* over a jax.sharding.AbstractMesh of 2 devices"),
        ("transformed", "Error: a function with comm= takes shards"),
        ("jit disabled", "Error: a function with comm= takes shards"),
        ("eval_shape", "Error: a function with comm= takes shards"),
        ("debug_nans", r"FloatingPointError: invalid value \(nan\)"),
        ("no map", "Error: the function has no shard_map"),
    ],
)
def test_refusals_reach_every_rank(seen, how, cause):
    assert all(re.match(cause, own[how]) for own in seen), [own[how] for own in seen]


def test_the_rank_that_compiles_names_the_python_line(seen):
    assert re.match(r"Error: .*outside the shard_map.*\(from .*rank_jit.py:\d+\)", seen[0]["work before"])
    assert seen[1]["work before"].startswith("Error: rank 0 failed: ")


def test_any_number_of_maps_with_work_loops_and_gradients_around_them(on_ranks):
    assert on_ranks(4, "rank_maps.py") == [{}] * 4


def figures(launch, name):
    status, printed = launch(2, Path(__file__).parents[3] / "examples" / f"{name}_on_ranks.py")
    assert status == 0, printed
    return [float(each) for each in re.findall(r"\d+\.\d+", printed)]


def test_the_training_example_learns(launch):
    first, *_, last = figures(launch, "train")
    assert last < first / 2


def test_the_plate_keeps_its_heat_as_it_evens_out(launch):
    printed = figures(launch, "heat")
    assert printed[::2] == pytest.approx([printed[0]] * 5, rel=1e-3) and printed[-1] < 0.6 < printed[1]
