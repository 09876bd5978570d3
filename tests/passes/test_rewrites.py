from pathlib import Path

import numpy as np
import pytest
from programs import arguments, checked, counted_loop, normal_form, program

import fusewright as fw

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.hlo"))


def opcodes(text):
    return [instruction.opcode for instruction in normal_form(fw.parse(text)).entry.instructions]


@pytest.mark.parametrize(
    ("opcode", "dtype", "constant", "vanishes"),
    [
        ("add", "f32", "-0.0", True),
        ("add", "f32", "0", False),
        ("add", "s32", "0", True),
        ("multiply", "f32", "1", True),
        ("multiply", "f32", "0", False),
        ("divide", "f32", "4", True),
        ("divide", "f32", "3", False),
        ("power", "f32", "2", True),
        ("power", "f32", "0.5", True),
        ("power", "f32", "5", True),
        ("power", "f32", "32", False),
        ("power", "f32", "5.5", False),
    ],
)
def test_an_op_with_a_constant_goes_only_if_no_value_changes(opcode, dtype, constant, vanishes):
    splat = f"k = {dtype}[6] broadcast({dtype}[] constant({constant})), dimensions={{}}"
    text = program(f"x = {dtype}[6] parameter(0) {splat} r = {opcode}(x, k)")
    x = np.array([-0.0, 0, 1, -4, np.inf, np.nan], np.float32) if dtype == "f32" else np.arange(6, dtype=np.int32)
    got, wanted = checked(text, x)(x), fw.compile(text, target="interpreter")(x)
    assert np.array_equal(np.signbit(got[:2]), np.signbit(wanted[:2]))
    assert (opcode not in opcodes(text)) == vanishes


def test_no_rewrite_hides_an_overflow():
    assert fw.compile(program("x = f32[] parameter(0) r = log(exponential(x))"))(100.0) == np.inf


def test_equal_instructions_are_computed_once_and_unused_ones_never():
    text = program("x = f32[8] parameter(0) unused = cosine(x) r = add(sine(x), sine(x))")
    assert opcodes(text) == ["parameter", "sine", "add", "tuple"]


def test_constants_that_differ_only_in_sign_stay_apart():
    plus, minus = fw.compile(program("r = tuple(f32[2] constant({0, 1}), f32[2] constant({-0.0, 1}))"))()
    assert (np.signbit(plus[0]), np.signbit(minus[0])) == (False, True)


def test_an_invariant_leaves_its_loop():
    body = """
        x = get-tuple-element(s), index=1
        w = get-tuple-element(s), index=2
        r = tuple(next, add(sine(x), cosine(w)), w)
    """
    entry = "x = f32[8] parameter(0) r = while(tuple(s32[] constant(0), x, x)), condition=test, body=body"
    text = program(entry, counted_loop("f32[8], f32[8]", 5, body))
    checked(text, tolerance=1e-6)
    assert "cosine" in opcodes(text)
    assert "sine" not in opcodes(text)


def test_a_conditional_with_one_branch_returns_what_that_computes():
    only = "only { x = f32[3] parameter(0) r = negate(x) }"
    checked(
        program(
            "i = s32[] parameter(0) x = f32[3] parameter(1) r = conditional(i, x), branch_computations={only}", only
        )
    )


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_fused_hlo_is_the_same_program(path):
    text = path.read_text()
    args = arguments(text)
    fused = fw.compile(text).emit("hlo")
    assert " fusion(" in fused
    original, again = (fw.compile(source, target="interpreter")(*args) for source in (text, fused))
    for wanted, got in zip(original if isinstance(original, tuple) else [original], again, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)


def test_compiling_changes_no_module_and_gives_the_same_text_each_time():
    module = fw.parse(EXAMPLES[1])
    before = str(module)
    assert fw.compile(module).emit("llvm") == fw.compile(module).emit("llvm")
    assert str(module) == before


@pytest.mark.parametrize(("number", "is_folded"), [(0.1, True), (-0.0, True), (1e-40, False), (1e40, False)])
def test_a_wide_constant_is_narrowed_beforehand_if_it_is_normal(number, is_folded):
    text = program(f"x = f32[] parameter(0) r = multiply(x, f32[] convert(f64[] constant({number})))")
    checked(text, np.float32(3))
    assert ("convert" not in opcodes(text)) == is_folded
