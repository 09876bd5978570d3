"""Each rank's results, against XLA's shards and against the specification. There is one launch for each count."""

import functools
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mpi import replicated

# CI's own script asks for every form on every target.
EVERYTHING = bool(os.environ.get("FUSEWRIGHT_ALL_RANK_TESTS"))
BY_XLA = [
    (ranks, name, form, target)
    for ranks in (1, 2, 4)
    for name in ("each_collective", "training", "heat", *["two_axes"] * (ranks == 4))
    for form, target in (("mlir", "cpu"), ("hlo", "interpreter"), ("hlo", "cpu"), ("mlir", "cuda-sim"))
    if (EVERYTHING and (name, target) != ("heat", "cuda-sim") and (target != "cuda-sim" or ranks == 4))
    or (ranks > 1 and (form, target) in (("mlir", "cpu"), ("hlo", "interpreter")) and name != "training")
]
OPTIONS = {
    "cpu": {},
    "interpreter": {"target": "interpreter"},
    "counts past an int": {"largest_count": 3},
    "counts past an int, on the host": {"largest_count": 3, "target": "interpreter"},
    **({"cuda-sim": {"target": "cuda-sim"}} if EVERYTHING else {}),
}


@pytest.fixture(scope="module")
def by_xla(launch, tmp_path_factory):
    pytest.importorskip("jax")
    file = tmp_path_factory.mktemp("xla") / "programs"
    counts = sorted({str(ranks) for ranks, *_ in BY_XLA})
    subprocess.run([sys.executable, Path(__file__).with_name("by_xla.py"), file, *counts], check=True)
    return pickle.loads(file.read_bytes())


@pytest.fixture(scope="module")
def results(by_xla, on_ranks, tmp_path_factory):
    @functools.cache
    def of(ranks):
        work = {}
        for count, name, form, target in BY_XLA:
            if count == ranks:
                texts, arguments, _ = by_xla[ranks][name]
                work[name, form, target] = texts[form], {"target": target}, arguments
        for name, (text, arguments, _) in replicated.PROGRAMS.items() if ranks == 4 else ():
            work.update({(name, how): (text, {**options}, arguments) for how, options in OPTIONS.items()})
        file = tmp_path_factory.mktemp("work") / "programs"
        file.write_bytes(pickle.dumps(work))
        return on_ranks(ranks, "rank_values.py", file)

    return of


@pytest.mark.parametrize(("ranks", "name", "form", "target"), BY_XLA)
def test_each_rank_has_the_shards_that_xla_gives(by_xla, results, ranks, name, form, target):
    for own, shards in zip(results(ranks), by_xla[ranks][name][2], strict=True):
        for got, expected in zip(own[name, form, target], shards, strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("how", OPTIONS)
@pytest.mark.parametrize("name", replicated.PROGRAMS)
def test_replicated_modules(results, name, how):
    for own, values in zip(results(4), replicated.PROGRAMS[name][2], strict=True):
        for got, expected in zip(own[name, how], values, strict=True):
            if name == "moved_types":
                assert (got.dtype, got.shape, got.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
            else:
                np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("how", OPTIONS)
def test_every_rank_gets_the_same_bits_from_an_all_reduce(results, how):
    assert np.isnan(results(4)[0]["reducers", how][0][:3]).all()
    assert len({b"".join(x.tobytes() for x in own["reducers", how][:6]) for own in results(4)}) == 1


def test_every_rank_gets_the_same_bits_of_a_large_sum(results):
    assert len({own["each_collective", "mlir", "cpu"][2].tobytes() for own in results(4)}) == 1
