"""Each rank's results, against XLA's shards and against the specification. There is one launch for each count."""

import functools
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from runtime.mpi import replicated

WAYS = ("mlir", "cpu"), ("hlo", "interpreter"), ("hlo", "cpu"), ("mlir", "cuda-sim")
BY_XLA = [
    pytest.param(ranks, name, *way, marks=() if ranks == 4 and way in WAYS[:2] else pytest.mark.more_ranks)
    for ranks in (1, 2, 4)
    for name in ("each_collective", "training", "heat", *["two_axes"] * (ranks == 4))
    for way in WAYS
    if way[1] != "cuda-sim" or (ranks > 1 and name in ("each_collective", "two_axes"))
]
OPTIONS = {
    "cpu": {},
    "interpreter": {"target": "interpreter"},
    "counts past an int": {"largest_count": 3},
    "counts past an int, on the host": {"largest_count": 3, "target": "interpreter"},
    "cuda-sim": {"target": "cuda-sim"},
}
HOWS = [pytest.param(how, marks=pytest.mark.more_ranks if how == "cuda-sim" else ()) for how in OPTIONS]


@pytest.fixture(scope="module")
def chosen(request):
    """The parameters of the tests here that will run, so that a launch does no more than they need."""
    return [item.callspec.params for item in request.session.items if item.path == Path(__file__)]


@pytest.fixture(scope="module")
def by_xla(launch, chosen, tmp_path_factory):
    pytest.importorskip("jax")
    file = tmp_path_factory.mktemp("xla") / "programs"
    counts = sorted({str(each["ranks"]) for each in chosen if "ranks" in each})
    subprocess.run([sys.executable, Path(__file__).with_name("by_xla.py"), file, *counts], check=True)
    return pickle.loads(file.read_bytes())


@pytest.fixture(scope="module")
def results(by_xla, chosen, on_ranks, tmp_path_factory):
    @functools.cache
    def of(ranks):
        work = {}
        for each in chosen:
            if each.get("ranks") == ranks:
                texts, arguments, _ = by_xla[ranks][each["name"]]
                options = {"target": each["target"]}
                work[each["name"], each["form"], each["target"]] = texts[each["form"]], options, arguments
            elif "how" in each and ranks == 4:
                text, arguments, _ = replicated.PROGRAMS[each["name"]]
                work[each["name"], each["how"]] = text, {**OPTIONS[each["how"]]}, arguments
        file = tmp_path_factory.mktemp("work") / "programs"
        file.write_bytes(pickle.dumps(work))
        return on_ranks(ranks, "rank_values.py", file)

    return of


@pytest.mark.parametrize(("ranks", "name", "form", "target"), BY_XLA)
def test_each_rank_has_the_shards_that_xla_gives(by_xla, results, ranks, name, form, target):
    everyone = [own[name, form, target] for own in results(ranks)]
    for own, shards in zip(everyone, by_xla[ranks][name][2], strict=True):
        for got, expected in zip(own, shards, strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5, strict=True)
    sums = {"each_collective": slice(3), "training": slice(None)}.get(name, slice(0))
    assert len({bits(own[sums]) for own in everyone}) == 1


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("name", replicated.PROGRAMS)
def test_replicated_modules(results, name, how):
    for own, values in zip(results(4), replicated.PROGRAMS[name][2], strict=True):
        for got, expected in zip(own[name, how], values, strict=True):
            if name == "moved_types":
                assert (got.dtype, got.shape, got.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
            else:
                np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("name", ["reducers"])
def test_every_rank_gets_the_same_bits_from_an_all_reduce(results, name, how):
    assert np.isnan(results(4)[0][name, how][0][:3]).all()
    assert len({bits(own[name, how][:6]) for own in results(4)}) == 1


def bits(arrays):
    return b"".join(x.tobytes() for x in arrays)
