"""A branch goes round the side of a select that no lane takes, and changes no bit."""

import numpy as np
import pytest
from programs import arguments, checked, counted_loop, kernel_count, program
from random_programs.checking import check

import fusewright as fw
from fusewright.backends.cpu import choices
from fusewright.passes.cost import choices as cost

SHAPE = "f32[600,200]"
CONDITIONS = {
    "scalar": "c = pred[] parameter(2)\ntaken = pred[600,200] broadcast(c), dimensions={}",
    "row": "c = pred[600] parameter(2)\ntaken = pred[600,200] broadcast(c), dimensions={0}",
    "element": "taken = pred[600,200] parameter(2)",
}


def choosing(condition, rest):
    return program(
        f"x = {SHAPE} parameter(0)\ny = {SHAPE} parameter(1)\n{CONDITIONS.get(condition, condition)}\n{rest}"
    )


@pytest.fixture
def skipped(monkeypatch):
    """The opcodes in each side that has been given a branch."""
    sides, find = [], choices.find_sides

    def spy(*args):
        found = find(*args)
        sides.extend(
            {getattr(x, "opcode", "load") for x in side.with_inner} for each in found.values() for side in each
        )
        return found

    monkeypatch.setattr(choices, "find_sides", spy)
    return sides


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize(
    "rest",
    [
        "r = select(taken, sine(x), tanh(y))",
        "s = sine(x)\nr = tuple(select(taken, s, y), select(taken, tanh(s), x))",
        "less = compare(x, y), direction=LT\nr = select(taken, select(less, sine(x), tanh(y)), y)",
        "r = complex(select(taken, sine(x), y), select(taken, x, tanh(y)))",
    ],
)
def test_the_bits_are_those_of_a_select(monkeypatch, skipped, condition, rest, share):
    text = choosing(condition, rest)
    x, y, taken = arguments(text)
    args = x, y, np.asarray(np.random.default_rng(0).random(taken.shape) < share)
    got = checked(text, *args, tolerance=1e-6, cache=False)(*args)
    assert any("sin" in side for side in skipped)
    monkeypatch.setattr(choices, "find_sides", lambda *_: {})
    assert np.array(got).tobytes() == np.array(fw.compile(text, cache=False)(*args)).tobytes()


@pytest.mark.parametrize(
    ("condition", "rest"),
    [
        ("element", "r = select(taken, add(x, y), y)"),
        ("element", "s = sine(x)\nr = tuple(select(taken, s, y), s)"),
        ("element", "r = tuple(select(taken, sine(x), y), cosine(x))"),
        ("taken = compare(x, x), direction=NE", "r = select(taken, y, sine(x))"),
        ("taken = compare(x, y), direction=NE", "r = select(taken, sine(x), y)"),
    ],
)
def test_none_round_what_is_cheap_or_shared_or_nearly_always_needed(skipped, condition, rest):
    checked(choosing(condition, rest), tolerance=1e-6, cache=False)
    assert not skipped


def test_an_array_that_is_not_chosen_is_not_read(skipped):
    checked(choosing("scalar", "r = select(taken, x, y)"), cache=False)
    assert skipped and all(side == {"load"} for side in skipped)


@pytest.fixture
def at_any_cost(monkeypatch):
    for name in ("branches", "tests_all_lanes"):
        monkeypatch.setattr(cost, name, lambda *_: True)
    monkeypatch.setattr(cost, "is_trivial", lambda _: False)
    monkeypatch.setattr(cost, "is_worth_a_search", lambda _: True)


@pytest.mark.parametrize("taken", [False, True])
def test_a_load_is_not_put_off_past_a_store_to_its_array(at_any_cost, taken):
    state = f"pred[], {SHAPE}, {SHAPE}"
    body = "".join(f"{name} = get-tuple-element(s), index={n}\n" for n, name in enumerate("cab", 1))
    body += (
        "taken = pred[600,200] broadcast(c), dimensions={}\nr = tuple(next, c, add(a, b), select(taken, a, negate(b)))"
    )
    loop = "w = while(tuple(s32[] constant(0), c, x, y)), condition=test, body=body"
    text = program(
        f"x = {SHAPE} parameter(0)\ny = {SHAPE} parameter(1)\nc = pred[] parameter(2)\n{loop}",
        counted_loop(state, 11, body),
    )
    checked(text, *arguments(text, whole=True)[:2], np.array(taken), cache=False)


@pytest.mark.parametrize("t", ["u64", "s64"])
def test_a_divisor_that_two_sides_share_is_never_zero(t):
    lines = "".join(f"{name} = {t}[32768] parameter({n})\n" for n, name in enumerate("aby"))
    text = program(f"""{lines} c = pred[32768] parameter(3)
        long = {t}[32768] convert(log(sine(f32[32768] convert(divide(a, y)))))
        r = tuple(select(c, long, a), select(c, divide(b, y), b))""")
    y = np.arange(32768).astype(fw.parse_shape(f"{t}[]").dtype.numpy)
    checked(text, y + 1, y + (1 << 55), y, np.zeros(32768, bool))


def test_two_pads_of_one_array_on_different_branches():
    pads = "".join(
        f"w{n} = pad(x, s16[] constant({n})), padding=0_0x1_1\n"
        f"d{n} = dynamic-slice(w{n}, s32[] constant(0), i), dynamic_slice_sizes={{2048,14}}\n"
        f"p{n} = f32[2048,14] convert(d{n})\nc{n} = pred[2048] parameter({n + 2})\n"
        f"t{n} = pred[2048,14] broadcast(c{n}), dimensions={{0}}\n"
        for n in (1, 2)
    )
    text = program(f"""x = s16[2048,14] parameter(0) i = s32[] parameter(1) y = f32[2048,14] parameter(2) {pads}
        r = add(select(t2, exponential(select(t1, tanh(p1), y)), y), select(t2, sine(p2), y))""")
    checked(text, *arguments(text)[:3], *np.random.default_rng(0).random((2, 2048)) < 0.5, tolerance=1e-6)


def test_random_programs_with_a_branch_at_every_select(at_any_cost, skipped):
    for number in range(300, 330):
        check(number, "cpu")
    assert skipped


def picking(parts, row, t="f32", rows=40):
    lines = [f"x{n} = {t}[{100 + n},{row}] parameter({n})" for n in range(parts)]
    lines += [f"j = concatenate({', '.join(f'x{n}' for n in range(parts))}), dimensions={{0}}"]
    attributes = "offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1"
    attributes += f", slice_sizes={{1,{row}}}"
    text = program("\n".join([*lines, f"i = s32[{rows}] parameter({parts})", f"r = gather(j, i), {attributes}"]))
    places = np.random.default_rng(0).integers(-5, parts * (100 + parts), rows, np.int32)
    return checked(text, *arguments(text, whole=True)[:-1], places)


def copies(executable):
    return kernel_count(executable) > 1 or "local" in executable.emit("loops")


@pytest.mark.parametrize("t", ["f32", "s8", "c64"])
@pytest.mark.parametrize(("parts", "row"), [(2, 256), (3, 37), (7, 128), (40, 100)])
def test_rows_are_read_from_the_parts_of_a_concatenation(parts, row, t):
    assert not copies(picking(parts, row, t, rows=200))


@pytest.mark.parametrize(
    ("row", "t", "rows"), [(8, "f32", 50), (17, "f32", 2000), (256, "f32", 5000), (256, "pred", 50)]
)
def test_short_rows_or_many_or_truth_values_are_read_from_a_copy(row, t, rows):
    assert copies(picking(40, row, t, rows))


def test_whole_rows_need_no_mask():
    assert "masked" not in picking(2, 256).emit("llvm")


@pytest.mark.usefixtures("any_arch")
@pytest.mark.parametrize(
    ("arch", "size", "meets"), [("haswell", 1 << 16, True), ("haswell", 64, False), ("x86-64-v4", 1 << 16, False)]
)
def test_the_registers_of_a_long_polynomial_are_kept_in_step(arch, size, meets):
    text = program(f"x = f64[{size}] parameter(0)\nr = atan2(log(x), x)")
    assert ('asm ""' in fw.compile(text, arch=arch).emit("llvm")) == meets
