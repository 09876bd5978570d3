"""Stores that go past the caches, and loads that are asked for ahead."""

from dataclasses import replace

import numpy as np
import pytest
from programs import checked, program
from random_programs.checking import check

import fusewright as fw
from fusewright.backends.cpu import processors
from fusewright.passes.cost import cpu as cost

HUGE = "x = f32[4096,4096] parameter(0)"


@pytest.fixture(autouse=True)
def _this_machine_may_be_amds(monkeypatch):
    processors._host()  # which is kept, and so must not see the change
    features = {**processors._host_features(), "clzero": True}
    monkeypatch.setattr(processors, "_host_features", lambda: features)


@pytest.mark.parametrize(
    ("entry", "options", "bypasses"),
    [
        (f"{HUGE} r = negate(x)", {}, True),
        (f"{HUGE} r = negate(x)", {"arch": "haswell"}, False),
        (f"{HUGE} r = negate(x)", {"donate": [0]}, False),  # its lines are in the cache already
        (f"{HUGE} r = transpose(x), dimensions={{1,0}}", {}, False),
        (f"{HUGE} part = slice(x), slice={{[0:512],[0:4096]}} r = negate(part)", {}, False),
    ],
)
def test_only_long_runs_that_the_caches_cannot_keep_go_past_them(entry, options, bypasses):
    code = fw.compile(program(entry), threads=2, **{"arch": "znver3", **options}).emit("asm")
    assert ("movnt" in code, "sfence" in code) == (bypasses, bypasses)


@pytest.mark.parametrize(("rows", "squarings", "fetches"), [(4096, 9, True), (4096, 1, False), (512, 9, False)])
def test_a_longer_loop_asks_for_its_lines_ahead(rows, squarings, fetches):
    lines = "".join(f"x{n + 1} = multiply(x{n}, x{n}) " for n in range(squarings))
    text = program(f"x0 = f32[{rows},4096] parameter(0) {lines}")
    assert ("prefetch" in fw.compile(text, arch="znver3").emit("asm")) == fetches


@pytest.fixture
def _every_array_is_huge(monkeypatch):
    if not processors._host_features().get("avx2"):
        pytest.skip("needs AVX2")
    monkeypatch.setattr(cost, "empties_caches", lambda _: True)
    monkeypatch.setattr(cost, "fetches_ahead", lambda _: True)
    monkeypatch.setattr(cost, "LONG_RUNS_BYTES", 1)
    monkeypatch.setattr(cost, "LONG_RUN_BYTES", 1)
    host = processors._host()
    monkeypatch.setattr(processors, "_host", lambda: replace(host, target=replace(host.target, hints_pay=True)))


@pytest.mark.usefixtures("_every_array_is_huge")
@pytest.mark.parametrize("dtype", ["f64", "s8", "pred"])
def test_rows_may_begin_anywhere(dtype):
    text = program(f"x = {dtype}[33,5003] parameter(0) r = reverse(x), dimensions={{0}}")
    x = np.random.default_rng(0).integers(0, 2, (33, 5003)).astype({"f64": "f8", "s8": "i1", "pred": "?"}[dtype])
    assert "nontemporal" in checked(text, x, threads=2, cache=False).emit("llvm")


@pytest.mark.usefixtures("_every_array_is_huge")
def test_lanes_that_each_choose_a_row_make_no_run():
    text = program("""x = f32[9,5000] parameter(0) rows = s32[9,5000,1] parameter(1)
        r = f32[9,5000] gather(x, rows), offset_dims={}, collapsed_slice_dims={0}, start_index_map={0},
          operand_batching_dims={1}, start_indices_batching_dims={1}, index_vector_dim=2, slice_sizes={1,1}""")
    x = np.arange(9 * 5000, dtype="f4").reshape(9, -1)
    checked(text, x, np.random.default_rng(0).integers(0, 9, (*x.shape, 1), "i4"), cache=False)


@pytest.mark.usefixtures("_every_array_is_huge")
def test_random_programs_agree_with_the_interpreter():
    for number in range(300, 312):
        check(number, "cpu", large=0.5)
