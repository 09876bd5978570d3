"""Arrays that are copied into the order of a loop's lanes, and sums that follow the order of memory."""

import random

import pytest
from programs import checked, normal_form, program

import fusewright as fw
from fusewright.passes.cost import cpu

OPTIONS = {"arch": "x86-64-v3", "threads": 2}


def is_repacked(text):
    checked(text, threads=3)
    return len({fw.compile(text, without=without, **OPTIONS).emit("loops") for without in ([], ["repack"])}) == 2


@pytest.mark.parametrize(
    ("copies", "order", "expected"), [(2000, "1,0", True), (2000, "0,1", False), (4, "1,0", False)]
)
def test_an_array_that_lies_across_the_lanes_is_copied_if_it_is_read_many_times(copies, order, expected):
    rows = 8 * 2000 // copies
    own = f"{rows},50" if order == "0,1" else f"50,{rows}"
    text = program(f"""x = f32[{copies},{rows},50] parameter(0) w = f32[{own}] parameter(1)
      turned = transpose(w), dimensions={{{order}}}
      spread = f32[{copies},{rows},50] broadcast(turned), dimensions={{1,2}} r = multiply(x, spread)""")
    assert is_repacked(text) == expected


@pytest.mark.parametrize(("length", "expected"), [(64, True), (70, False)])
def test_a_sum_copies_what_it_reads_once_only_if_that_would_crowd_the_cache(length, expected):
    text = program(f"""x = f32[{length},4000] parameter(0) y = f32[4000,{length}] parameter(1)
      r = dot(x, y), lhs_contracting_dims={{0,1}}, rhs_contracting_dims={{1,0}}""")
    assert is_repacked(text) == expected


@pytest.mark.parametrize(("x", "y", "summed"), [(5, 2, ((0, 1), (1, 0))), (2, 5, ((1, 0), (0, 1)))])
def test_terms_are_summed_in_the_order_of_the_larger_factor(x, y, summed):
    text = program(f"""x = f32[3,4,{x}] parameter(0) y = f32[4,3,{y}] parameter(1)
      r = dot(x, y), lhs_contracting_dims={{1,0}}, rhs_contracting_dims={{0,1}}""")
    checked(text)
    (dot,) = (op for op in normal_form(fw.parse(text)).entry.instructions if op.opcode == "dot")
    assert (dot.attrs["lhs_contracting_dims"], dot.attrs["rhs_contracting_dims"]) == summed


def any_einsum(choices):
    sizes = {axis: choices.choice([2, 3, 5, 9, 16]) for axis in "abcde"[: choices.randint(2, 5)]}
    roles = {axis: choices.choice(["lhs", "rhs", "batch", "contracting", "contracting"]) for axis in sizes}
    lines, attributes = [], []
    for n, side in enumerate(["lhs", "rhs"]):
        own = [axis for axis in sizes if roles[axis] in (side, "batch", "contracting")]
        choices.shuffle(own)
        lines.append(f"{side} = f32{[sizes[axis] for axis in own]} parameter({n})")
        for role in ("batch", "contracting"):
            places = ",".join(str(own.index(axis)) for axis in sizes if roles[axis] == role)
            attributes.append(f"{side}_{role}_dims={{{places}}}")
    return program("\n".join([*lines, f"r = dot(lhs, rhs), {', '.join(attributes)}"]))


@pytest.mark.parametrize("seed", range(25))
def test_any_einsum_agrees_with_the_interpreter_if_all_that_can_be_is_repacked(seed, monkeypatch):
    monkeypatch.setattr(cpu, "LARGE_WORK", 16)
    monkeypatch.setattr(cpu, "repacks", lambda *_: True)
    monkeypatch.setattr(cpu, "crowds_the_cache", lambda *_: True)
    checked(any_einsum(random.Random(seed)), cache=False)
