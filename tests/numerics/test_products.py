"""Where both operands of an add are products, both are rounded, so that equal ones cancel."""

import numpy as np
import pytest
from programs import counted_loop, program

import fusewright as fw

OUTER = "lhs_batch_dims={0}, rhs_batch_dims={0}"
DIFFERENCES = [
    "subtract(multiply(a, a), multiply(b, b))",
    "add(multiply(a, c), multiply(negate(b), c))",
    "add(multiply(a, d), negate(multiply(b, d)))",
    "add(negate(multiply(c, a)), multiply(c, b))",
    "subtract(multiply(d, a), turned)",
    "subtract(multiply(a, e), abs(multiply(b, e)))",
    "subtract(multiply(e, a), maximum(multiply(e, b), negate(a)))",
    "subtract(multiply(a, f), seen)",
    "subtract(power(c, two), multiply(d, d))",
    "subtract(multiply(a, b), spread)",
    "subtract(first_dot, second_dot)",
    "subtract(multiply(c, e), opt-barrier(multiply(c, f)))",
]


def cancelling(t):
    names = " ".join(f"{name} = {t}[40] parameter({n})" for n, name in enumerate("abcdef"))
    lines = [
        f"{names} s = {t}[] parameter(6) two = {t}[40] broadcast({t}[] constant(2)) seen = multiply(b, f)",
        f"spread = {t}[40] broadcast(multiply(s, s)) turned = reverse(multiply(d, b)), dimensions={{0}}",
        f"first_dot = dot(e, f), {OUTER} second_dot = dot(f, c), {OUTER}",
        *(f"r{n} = {each}" for n, each in enumerate(DIFFERENCES)),
    ]
    return program("\n".join([*lines, f"r = tuple({', '.join(f'r{n}' for n in range(len(DIFFERENCES)))}, seen)"]))


@pytest.mark.parametrize(("name", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_equal_products_cancel(target, name, dtype):
    *results, _ = fw.compile(cancelling(name), target=target)(*[np.full(40, 0.3, dtype)] * 6, dtype(0.3))
    assert [each for each, result in zip(DIFFERENCES, results) if result.any()] == []


def test_a_product_that_leaves_a_loop_is_still_one(target):
    body = """a = get-tuple-element(s), index=1  b = get-tuple-element(s), index=2
      total = get-tuple-element(s), index=3
      r = tuple(next, abs(a), b, add(total, subtract(multiply(a, a), multiply(b, b))))"""
    entry = """a = f32[8] parameter(0) b = f32[8] parameter(1)
      loop = while(tuple(s32[] constant(0), a, b, subtract(a, b))), condition=test, body=body
      r = get-tuple-element(loop), index=3"""
    x = np.full(8, 0.3, np.float32)
    assert not fw.compile(program(entry, counted_loop("f32[8], f32[8], f32[8]", 20, body)), target=target)(x, x).any()


@pytest.mark.parametrize(("start", "step", "trips"), [("multiply(a, a)", "add(c, c)", 0), ("a", "multiply(a, a)", 20)])
def test_a_product_in_a_loops_state_is_still_one_after_any_trip(target, start, step, trips):
    state = "(s32[], s32[], f32[8], f32[8], f32[8], f32[8])"
    parts = " ".join(f"{name} = get-tuple-element(s), index={n}" for n, name in enumerate("inabcd"))
    text = f"""
      test {{ s = {state} parameter(0) {parts} ROOT r = compare(i, n), direction=LT }}
      body {{ s = {state} parameter(0) {parts} turned = reverse(b), dimensions={{0}}
        ROOT r = tuple(add(i, s32[] constant(1)), n, abs(a), turned, {step}, subtract(c, multiply(b, b))) }}
      ENTRY main {{ n = s32[] parameter(0) a = f32[8] parameter(1) b = f32[8] parameter(2)
        loop = while(tuple(s32[] constant(0), n, a, b, {start}, subtract(a, b))), condition=test, body=body
        c = get-tuple-element(loop), index=4  d = get-tuple-element(loop), index=5
        ROOT r = tuple(subtract(c, multiply(b, b)), d) }}"""
    x = np.full(8, 0.3, np.float32)
    assert not np.any(fw.compile(text, target=target)(trips, x, x))


def times_conjugate(name, dtype, target):
    text = program(f"x = {name}[999] parameter(0) y = {name}[999] parameter(1) r = multiply(x, y)")
    z = np.random.default_rng(0).normal(size=(999, 2)).view(complex).ravel().astype(dtype)
    return fw.compile(text, target=target)(z, z.conj())


@pytest.mark.parametrize(("name", "dtype"), [("c64", np.complex64), ("c128", np.complex128)])
def test_a_number_times_its_conjugate_is_real(target, name, dtype):
    assert not times_conjugate(name, dtype, target).imag.any()
    assert not times_conjugate(name, dtype, "interpreter").imag.any()


@pytest.mark.parametrize(
    ("root", "is_fused"),
    [
        ("add(multiply(x, y), x)", True),
        ("add(multiply(x, y), multiply(x, x))", False),
        ("dot(x, y), lhs_contracting_dims={0}, rhs_contracting_dims={0}", True),
        ("reduce(multiply(x, y), f32[] constant(0)), dimensions={0}, to_apply=add_f32", True),
    ],
)
def test_other_products_keep_their_fused_instructions(root, is_fused):
    text = program(f"x = f32[999] parameter(0) y = f32[999] parameter(1) r = {root}")
    assert ("vfmadd" in fw.compile(text, arch="x86-64-v3").emit("asm")) == is_fused
    assert ("fma.rn" in fw.compile(text, target="cuda-sim").emit("ptx")) == is_fused


@pytest.mark.parametrize(
    ("given", "made", "x", "expected"),
    [
        ("f32", "s32", np.float32([1.75, 2.5, -0.5]), 9),
        ("f16", "u8", np.float16([20, 0.5, 0]), 255),
        ("c64", "f32", np.complex64([1 + 2j, 3j, 0.5]), -11.75),
        ("f32", "pred", np.float32([0.25, 0, 0]), True),
        ("f32", "s32", np.float32([4097, 0, 0]), 16785408),
        ("s8", "pred", np.int8([16, 0, 0]), False),
    ],
)
@pytest.mark.parametrize(
    "product",
    [
        "dot(x, x), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={1}, rhs_contracting_dims={1}",
        "convolution(x, x), dim_labels=bf_oi->bf",
    ],
)
def test_a_result_of_a_poorer_kind_is_converted_after_the_sum(target, given, made, x, expected, product):
    text = program(f"x = {given}[1,3] parameter(0) r = {made}[{'1' if 'dot' in product else '1,1'}] {product}")
    for each in (target, "interpreter"):
        assert fw.compile(text, target=each)(x[None]).item() == expected
