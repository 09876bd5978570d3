import numpy as np
import pytest
from programs import checked, program

from fusewright.passes.schedule.gpu import sorting

BY_FIRST = "first {\n" + "\n".join(f"{name} = s32[] parameter({n})" for n, name in enumerate("abcd"))
BY_FIRST += "\nr = compare(a, b), direction=LT\n}"


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(sorting.cost, "SORT_TILE_BYTES", 0)
    monkeypatch.setattr(sorting.cost, "SMALLEST_SORT_TILE", 16)


def keys(*dims):
    """With many ties."""
    return np.random.default_rng(0).integers(0, 50, dims, np.int32)


@pytest.mark.parametrize("dims", [(1, 32), (1, 33), (1, 64), (3, 75)])
def test_a_sort_across_tiles_is_stable(small_tiles, dims):
    shape = f"s32[{dims[0]},{dims[1]}]"
    entry = f"x = {shape} parameter(0)\ni = {shape} iota(), iota_dimension=1\n"
    entry += "r = sort(x, i), dimensions={1}, is_stable=true, to_apply=first"
    checked(program(entry, BY_FIRST), keys(*dims), target="cuda-sim", cache=False)


@pytest.mark.parametrize(("rows", "length", "k"), [(2, 130, 3), (1, 100, 8), (1, 50, 9)])
def test_the_top_of_many_tiles(small_tiles, rows, length, k):
    entry = f"x = s32[{rows},{length}] parameter(0)\nr = topk(x), k={k}, largest=true"
    checked(program(entry), keys(rows, length), target="cuda-sim", cache=False)


@pytest.mark.parametrize("k", [1, 40])
def test_the_top_of_a_long_row(target, k):
    checked(program(f"x = s32[2,4100] parameter(0)\nr = topk(x), k={k}, largest=true"), keys(2, 4100), target=target)
