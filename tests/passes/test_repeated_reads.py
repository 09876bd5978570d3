"""Shifted reads of arrays that are tiled, or whose elements are repeated."""

import random
import re

import pytest
from programs import checked, kernel_count, program

from fusewright.passes.cost import cpu


def shifted(rows, length, copies, is_tiled, cuts=(1, 0), stride=1):
    spread, axis = (f"{copies},{length}", 2) if is_tiled else (f"{length},{copies}", 1)
    end = length * copies - max(cuts)
    first, second = (f"slice(long), slice={{[0:{rows}], [{cut}:{end + cut}:{stride}]}}" for cut in cuts)
    return program(f"""x = s32[{rows},{length}] parameter(0)
        spread = s32[{rows},{spread}] broadcast(x), dimensions={{0,{axis}}}
        long = s32[{rows},{length * copies}] reshape(spread)
        a = {first} b = {second} r = subtract(a, b)""")


@pytest.mark.parametrize(("copies", "is_tiled"), [(2, True), (5, True), (2, False), (3, False)])
@pytest.mark.parametrize(("rows", "is_cut"), [(300, True), (3, False)])
def test_a_large_loop_is_cut_where_its_index_wraps(rows, is_cut, copies, is_tiled):
    executable = checked(shifted(rows, 200, copies, is_tiled), threads=1)
    assert kernel_count(executable) == 1
    assert bool(re.search(r"p0\[.*(//| % )", executable.emit("loops"))) != is_cut


@pytest.mark.parametrize("seed", range(25))
def test_any_shifted_repetition_agrees_with_the_interpreter(seed, monkeypatch):
    monkeypatch.setattr(cpu, "splits_guards", lambda *_: True)
    choices = random.Random(seed)
    sizes = choices.randint(1, 5), choices.randint(4, 40), choices.randint(2, 7)
    cuts = choices.randint(0, 7), choices.randint(0, 7)
    checked(shifted(*sizes, choices.random() < 0.5, cuts, choices.randint(1, 3)), cache=False)
