"""Updates that are computed as they are read."""

import random

import numpy as np
import pytest
from programs import arguments, checked, counted_loop, program, steps

import fusewright as fw
from fusewright.passes.cost import rewrites


def updated(reader, size="1,300", start="constant(7)", shape="300,300", count=1):
    updates = "".join(f"x{n + 1} = dynamic-update-slice(x{n}, new, at, at)\n" for n in range(count))
    return program(f"""x0 = f32[{shape}] parameter(0) new = f32[{size}] parameter(1) at = s32[] {start}
        {updates}{reader.replace("$", f"x{count}")}""")


SUM = "r = reduce($, f32[] constant(0)), dimensions={0}, to_apply=add_f32"


@pytest.mark.parametrize(
    ("text", "is_copied"),
    [
        (updated("r = negate($)"), False),
        (updated(SUM, "300,1"), False),
        (updated("r = reverse($), dimensions={0}"), False),
        (updated("r = pad($, f32[] constant(1)), padding=1_2x3_0"), False),
        (updated("r = negate($)", "40,50"), False),
        (updated("r = negate($)", start="parameter(2)"), False),
        (updated("r = negate($)", count=4), False),
        (updated("r = negate($)", count=5), True),
        (updated("r = negate($)", "40,50", "parameter(2)"), True),
        (updated("r = tuple($, negate($))"), True),
        (updated("r = dot($, x0), lhs_contracting_dims={1}, rhs_contracting_dims={0}"), True),
        (updated("r = negate($)", "1,100", shape="100,100"), True),
    ],
    ids=["row", "column", "flip", "pad", "block", "any row", "four", "five", "any block", "result", "product", "small"],
)
def test_an_update_with_one_light_reader_needs_no_copy(text, is_copied):
    assert ("copy" in steps(checked(text, threads=1))) == is_copied


@pytest.mark.parametrize(("t", "starts"), [("s32", [-5, 0, 299, 300]), ("u8", [0, 255]), ("u64", [3, 2**64 - 1])])
def test_a_start_from_data_is_clamped(t, starts):
    text = updated("r = negate($)", "1,1", "parameter(2)").replace("s32[]", f"{t}[]")
    for start in starts:
        checked(text, *arguments(text)[:2], np.array(start, fw.parse(text).entry.parameters[2].shape.dtype.numpy))


def test_an_update_of_a_loops_state_that_is_also_read_stays_in_place():
    state = "f32[300,300], f32[300]"
    body = f"""x = f32[300,300] get-tuple-element(s), index=1 old = f32[300] get-tuple-element(s), index=2
        y = dynamic-update-slice(x, f32[1,300] reshape(old), i, i)
        {SUM.replace("r =", "sums =").replace("$", "y")} r = tuple(next, y, sums)"""
    entry = """x = f32[300,300] parameter(0) row = f32[300] parameter(1)
        w = while(tuple(s32[] constant(0), x, row)), condition=test, body=body r = get-tuple-element(w), index=1"""
    text = program(entry, counted_loop(state, 3, body))
    assert "select" not in checked(text, without="cut-batches").emit("loops")


def any_updates(choices):
    dims = [choices.randint(1, 9) for _ in range(choices.randint(1, 3))]
    shape = ",".join(map(str, dims))
    lines = [f"x0 = s32[{shape}] parameter(0) free = s32[] parameter(1)"]
    for n in range(count := choices.randint(1, 3)):
        size = ",".join(str(choices.choice([1, whole, choices.randint(1, whole)])) for whole in dims)
        at, other = (
            ", ".join(choices.choice(["free", *[f"s32[] constant({choices.randint(-1, 9)})"] * 2]) for _ in dims)
            for _ in range(2)
        )
        lines += [f"old{n} = dynamic-slice(x{n}, {choices.choice([at, at, other])}), dynamic_slice_sizes={{{size}}}"]
        lines += [f"x{n + 1} = dynamic-update-slice(x{n}, add(old{n}, s32[{size}] parameter({n + 2})), {at})"]
    return program("\n".join([*lines, f"r = negate(x{count})"]))


@pytest.mark.parametrize("seed", range(25))
def test_any_updates_agree_with_the_interpreter(seed, monkeypatch):
    monkeypatch.setattr(rewrites, "is_worth_rebuilding", lambda elements: True)
    checked(any_updates(random.Random(seed)), cache=False)
