"""What is copied, what is updated in place, and what is kept."""

import pytest
from programs import checked, counted_loop, program, steps

import fusewright as fw

BIG = "f32[600,600]"


def loop_over(state, body, trips=9):
    names = [f"p{n}" for n in range(len(state))]
    entry = [f"{name} = {shape} parameter({n})" for n, (name, shape) in enumerate(zip(names, state))]
    entry.append(f"r = while(tuple(s32[] constant(0), {', '.join(names)})), condition=test, body=body")
    elements = "".join(f"{name} = get-tuple-element(s), index={n}\n" for n, name in enumerate("xyz"[: len(state)], 1))
    return "\n".join(entry), counted_loop(", ".join(state), trips, elements + body)


def moves_in_loop(*parts):
    inside = steps(checked(program(*parts), threads=1, without=["cut-batches"])).partition("repeat:")[2]
    return [line.split()[0] for line in inside.splitlines() if line.startswith(("    copy", "    swap"))]


def test_an_elementwise_loop_works_in_place():
    assert moves_in_loop(*loop_over([BIG], "r = tuple(next, negate(x))")) == []


def test_a_loop_that_reads_other_elements_swaps_two_buffers():
    assert moves_in_loop(*loop_over([BIG], "turned = transpose(x), dimensions={1,0} r = tuple(next, turned)")) == [
        "swap"
    ]


def test_rotating_large_state_copies_nothing():
    assert set(moves_in_loop(*loop_over([BIG] * 3, "r = tuple(next, y, z, subtract(x, y))"))) == {"swap"}


ROW_UPDATE = """
    zero = s32[] constant(0)
    row = dynamic-slice(x, i, zero), dynamic_slice_sizes={1,600}
    updated = dynamic-update-slice(x, negate(row), next, zero)
"""


def test_updating_a_row_in_a_loop_keeps_no_second_array():
    executable = checked(program(*loop_over([BIG], ROW_UPDATE + "r = tuple(next, updated)")))
    assert executable.explain().temporary_bytes < 10_000


def test_a_reader_of_the_old_value_runs_before_the_update():
    body = ROW_UPDATE + "r = tuple(next, updated, add(x, y))"
    assert moves_in_loop(*loop_over([BIG, BIG], body)) == []


def test_an_update_whose_old_value_is_a_result_is_copied():
    assert "copy" in moves_in_loop(*loop_over([BIG, BIG], ROW_UPDATE + "r = tuple(next, updated, x)"))


def test_a_branch_updates_or_passes_on_without_a_copy():
    cases = f"""
        keep {{ r = {BIG} parameter(0) }}
        change {{
            x = {BIG} parameter(0)
            zero = s32[] constant(0)
            r = dynamic-update-slice(x, f32[1,2] constant({{{{7, 8}}}}), zero, zero)
        }}
    """
    entry, loop = loop_over([BIG], "c = conditional(i, x, x), branch_computations={change, keep} r = tuple(next, c)")
    assert checked(program(entry, cases, loop)).explain().temporary_bytes < 10_000


def test_temporaries_that_are_never_needed_at_once_share_memory():
    lines = [f"v0 = {BIG} parameter(0)"]
    for n in range(8):
        lines += [f"t{n} = transpose(v{n}), dimensions={{1,0}}", f"v{n + 1} = floor(sine(add(t{n}, v{n})))"]
    assert fw.compile(program("\n".join(lines)), threads=1).explain().temporary_bytes // (600 * 600 * 4) == 2


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_a_program_too_large_for_the_machine_is_refused_before_it_runs(target):
    text = program("x = f32[] parameter(0)\nr = f32[4000000,4000000] broadcast(x), dimensions={}")
    with pytest.raises(fw.Error, match=r":3:.* needs 58.2 TiB of memory"):
        fw.compile(text, target=target)


def test_a_huge_array_that_is_never_stored_is_no_obstacle():
    text = program("""
        i = s64[4000000,4000000] iota(), iota_dimension=1
        r = slice(i), slice={[3999999:4000000], [3999998:4000000]}
    """)
    assert fw.compile(text)().tolist() == [[3999998, 3999999]]


def stacking(trips, start, extra=""):
    """Each trip stores a row, after work on temporaries that could take the stack's place in the arena."""
    body = f"""x = f32[8,64] get-tuple-element(s), index=1 y = f32[8,64] get-tuple-element(s), index=2
      zero = s32[] constant(0) last = s32[] constant(7)
      turned = reverse(opt-barrier(negate(y))), dimensions={{0,1}}
      row = slice(opt-barrier(turned)), slice={{[0:1],[0:64]}} {extra}
      stack = dynamic-update-slice(x, {"sum" if extra else "row"}, {start}) r = tuple(next, stack, turned)"""
    entry = """y = f32[8,64] parameter(0) ones = f32[8,64] broadcast(f32[] constant(1))
      w = while(tuple(s32[] constant(0), ones, y)), condition=test, body=body
      stack = get-tuple-element(w), index=1 r = transpose(stack), dimensions={1,0}"""
    return program(entry, counted_loop("f32[8,64], f32[8,64]", trips, body))


@pytest.mark.parametrize("without", [[], ["fuse-small-loops"], ["fuse-small-loops", "in-place"]])
@pytest.mark.parametrize(
    ("loop", "needs_filling"),
    [
        ((8, "i, zero"), False),
        ((8, "subtract(last, i), zero"), False),
        ((7, "i, zero"), True),
        ((8, "next, zero"), True),
        ((8, "i, zero", "old = dynamic-slice(x, i, zero), dynamic_slice_sizes={1,64} sum = add(old, row)"), True),
    ],
)
def test_an_array_that_a_loop_writes_all_over_is_not_filled_first(loop, needs_filling, without):
    assert ("= 1.0:f32" in checked(stacking(*loop), without=without).emit("loops")) == needs_filling


def test_a_row_of_complex_numbers_is_added_to_in_place():
    body = """x = get-tuple-element(s), index=1 zero = s32[] constant(0)
      row = dynamic-slice(x, zero, i, zero), dynamic_slice_sizes={4,1,300} twice = add(row, row)
      y = dynamic-update-slice(x, twice, zero, i, zero) r = tuple(next, y)"""
    entry = "x = c64[4,7,300] parameter(0) s = tuple(s32[] constant(0), x) r = while(s), condition=test, body=body"
    executable = checked(
        program(entry, counted_loop("c64[4,7,300]", 7, body)), without=["fuse-small-loops", "share-trips"]
    )
    assert executable.explain().temporary_bytes < 8 * 300
