"""Arrays that a CPU keeps with their batch last."""

import random

import numpy as np
import pytest
from programs import arguments, checked, counted_loop, program, steps
from random_programs.checking import check

import fusewright as fw
from fusewright.ir.indexing import Var
from fusewright.passes.cost import reordering as cost
from fusewright.passes.schedule.cpu.reordering import copying
from fusewright.passes.schedule.cpu.reordering.orders import Order


@pytest.fixture
def chosen(monkeypatch):
    """The orders of all the buffers that have got one."""
    found, copy_between = [], copying.copy_between

    def note(program, orders):
        found.extend(orders.values())
        copy_between(program, orders)

    monkeypatch.setattr(copying, "copy_between", note)
    return found


def turned(x, dims, axis, name):
    """Lines that roll an array by one."""
    first, rest = ([f"[0:{size}]" for size in dims] for _ in range(2))
    first[axis], rest[axis] = "[0:1]", f"[1:{dims[axis]}]"
    parts = (f"slice({x}), slice={{{','.join(bounds)}}}" for bounds in (rest, first))
    lines = [f"{name}_{n} = {part}" for n, part in enumerate(parts)]
    return "\n".join([*lines, f"{name} = concatenate({name}_0, {name}_1), dimensions={{{axis}}}"])


def stepping(dims, fields, axis, t="s32", trips=12):
    """A loop whose fields mix at each point, after which the points mix along an axis."""
    shape, kept = f"{t}{list(dims)}", ",".join(str(n) for n in range(len(dims)) if n != fields)
    body = f"""x = get-tuple-element(s), index=1
        k = get-tuple-element(s), index=2
        {turned("x", dims, fields, "y")}
        total = reduce(multiply(x, y), {t}[] constant(0)), dimensions={{{fields}}}, to_apply=add_{t}
        spread = {shape} broadcast(total), dimensions={{{kept}}}
        z = xor(add(multiply(y, spread), x), multiply(spread, k))
        {turned("z", dims, axis, "w")}
        r = tuple(next, add(multiply(w, y), z), k)"""
    entry = f"""x = {shape} parameter(0) k = {shape} parameter(1)
        w = while(tuple(s32[] constant(0), x, k)), condition=test, body=body
        r = get-tuple-element(w), index=1"""
    return program(entry, counted_loop(f"{shape}, {shape}", trips, body))


def test_every_element_gets_a_place_of_its_own():
    for rows, length, matrices in ((16, 3, 1), (5, 7, 4), (2, 2, 3)):
        size, var = rows * length * matrices, Var(0, rows * length * matrices - 1)
        place = Order(rows, length).place(var.index, size)
        places = [place.substitute({var: Var(n, n).index}).const for n in range(size)]
        np.testing.assert_array_equal(np.argsort(places), np.arange(size).reshape(-1, rows, length).mT.ravel())
        assert (place.lo, place.hi) == (0, size - 1)


@pytest.mark.parametrize("t", ["s32", "u8", "s64"])
def test_a_batch_of_short_rows_is_kept_in_blocks(chosen, t):
    checked(stepping((256, 6, 3), fields=2, axis=1, t=t), cache=False, without=["cut-batches"])
    assert chosen and {order.rows for order in chosen} == {16}


def test_the_fields_of_a_grid_are_kept_apart_for_whole_rows(chosen):
    checked(stepping((20, 96, 3), fields=2, axis=1), cache=False, without=["cut-batches"])
    assert set(chosen) == {Order(96, 3)}


@pytest.mark.parametrize(
    ("dims", "fields", "axis"), [((6, 3, 256), 1, 0), ((3, 20, 96), 0, 2), ((64, 6, 128), 2, 1), ((12, 6, 3), 2, 1)]
)
def test_not_if_the_last_axis_fills_vectors_or_no_other_would(chosen, dims, fields, axis):
    checked(stepping(dims, fields, axis), cache=False, without=["cut-batches"])
    assert not chosen


@pytest.mark.parametrize("donate", [(), (0,), (0, 1)])
def test_the_caller_sees_rows_and_is_told_of_the_copies(donate):
    text = stepping((20, 96, 3), fields=2, axis=1)
    args, executable = arguments(text), fw.compile(text, donate=donate, without=["cut-batches"])
    expected = fw.compile(text, target="interpreter")(*args)
    np.testing.assert_array_equal(executable(*args), expected)
    assert donate or np.array_equal(args, arguments(text))
    assert "with its batch last" in str(executable.explain())


@pytest.mark.parametrize(("rows", "is_copied"), [(200, True), (20_000, False)])
def test_a_large_argument_is_not_doubled(rows, is_copied):
    code = fw.compile(stepping((rows, 96, 3), fields=2, axis=1), without=["cut-batches"]).emit("loops")
    assert ("copy(arg1" in code) == is_copied


def test_an_argument_is_copied_only_in_the_case_that_reads_it():
    shape, text = "s32[20,96,3]", stepping((20, 96, 3), fields=2, axis=1).replace("ENTRY main", "stepping")
    pair = f"p = ({shape}, {shape}) parameter(0) x = get-tuple-element(p), index=0 k = get-tuple-element(p), index=1"
    text += f"""
        taken {{ {pair} r = call(x, k), to_apply=stepping }}
        other {{ {pair} r = negate(x) }}
        ENTRY main {{
          x = {shape} parameter(0) k = {shape} parameter(1) c = pred[] parameter(2)
          r = conditional(c, tuple(x, k), tuple(x, k)), true_computation=taken, false_computation=other
        }}"""
    for selector in (False, True):
        executable = checked(text, *arguments(text)[:2], np.array(selector), without=["cut-batches"])
    before, _, cases = steps(executable).partition("case")
    assert "copy(arg1" in cases and "copy" not in before


def less_largest(dims, start, end):
    """The middle value has to be stored, since all of it is needed before any of the result."""
    return program(f"""x = f32[320,480] parameter(0)
        {start}
        e = floor(exponential(y))
        total = reduce(e, f32[] constant(0)), dimensions={{0,1}}, to_apply=max_f32
        z = subtract(e, f32[{dims}] broadcast(total))
        {end}""")


def test_a_value_between_a_transpose_and_its_inverse_is_stored_untransposed(chosen):
    checked(
        less_largest("480,320", "y = transpose(x), dimensions={1,0}", "r = transpose(z), dimensions={1,0}"), cache=False
    )
    assert {order.length for order in chosen} == {320}


def test_not_if_nothing_is_transposed(chosen):
    checked(less_largest("320,480", "y = negate(x)", "r = negate(z)"), cache=False)
    assert not chosen


def reorder_at_any_cost(monkeypatch, number):
    choices = random.Random(number)
    monkeypatch.setattr(cost, "FEWEST_ROWS", 2)
    monkeypatch.setattr(cost, "TRIES", 4)
    monkeypatch.setattr(cost, "LEAST_USES", 0)
    monkeypatch.setattr(cost, "saving", lambda changes, _: len(changes))
    monkeypatch.setattr(
        cost, "rows_together", lambda rows, *_: choices.choice([n for n in (2, 3, 4, 8, rows) if n and not rows % n])
    )
    for name in ("may_pay", "repays_copies"):
        monkeypatch.setattr(cost, name, lambda *_: True)
    monkeypatch.setattr(cost, "leaves_product", lambda _: choices.random() < 0.5)


def test_random_programs_in_any_order(monkeypatch, chosen):
    for number in range(700, 720):
        reorder_at_any_cost(monkeypatch, number)
        check(number, "cpu")
    assert len(chosen) > 40
