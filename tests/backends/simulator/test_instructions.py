"""What LLVM makes of each core op, against NumPy; and single instructions, against the PTX manual's definitions."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

from fusewright.backends.cuda.simulator import PtxModule
from fusewright.backends.llvm.operations import template
from fusewright.backends.llvm.text import scalar_type, vector_type
from fusewright.ir.graph.dtypes import BY_NUMPY
from fusewright.ir.graph.fused import fma32, fma64

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float32", "float64"]
COUNT = 256


def samples(dtype):
    random = np.random.default_rng(0)
    if dtype in FLOATS:
        tiny = np.finfo(dtype).smallest_subnormal
        edges = [0.0, -0.0, 1.5, -2.5, np.inf, -np.inf, np.nan, tiny, np.finfo(dtype).max]
        rest = random.normal(size=(2, COUNT)) * 100
    else:
        limits = np.iinfo(dtype)
        edges = [0, 1, 7, limits.min, limits.min + 1, limits.max, limits.max - 1]
        rest = random.integers(limits.min, limits.max, (2, COUNT), dtype) >> random.integers(
            0, limits.bits, COUNT, dtype
        )
    pairs = np.array(list(itertools.product(edges, repeat=2)), dtype).T
    return np.concatenate([pairs, rest.astype(dtype)], axis=1)[:, :COUNT]


def exactly(function, *arrays):
    wrapped = [function(*values) % 2**64 for values in zip(*(array.tolist() for array in arrays))]
    return np.array(wrapped, np.uint64).astype(arrays[0].dtype)


def quotient(a, b):
    return int(Fraction(a, b))


def cases(dtype):
    """Each is an opcode, the expected array, and operands: arrays, or a number that LLVM sees as a constant."""
    x, y = samples(dtype)
    for opcode in ("add", "subtract", "multiply", "less", "less_equal", "equal", "not_equal"):
        yield opcode, getattr(np, opcode)(x, y), x, y
    yield "negate", -x, x
    yield "select", np.where(x < y, x, y), x < y, x, y
    if dtype in FLOATS:
        yield "minimum", np.where(x == y, np.where(np.signbit(x), x, y), np.minimum(x, y)), x, y
        yield "maximum", np.where(x == y, np.where(np.signbit(x), y, x), np.maximum(x, y)), x, y
        yield "divide", x / y, x, y
        yield "copy_sign", np.copysign(x, y), x, y
        for opcode, name in {"abs": "", "sqrt": "", "floor": "", "ceil": "", "truncate": "trunc"}.items():
            yield opcode, getattr(np, name or opcode)(x), x
        yield "round_even", np.rint(x), x
    else:
        bits, divisor = 8 * x.itemsize, np.where((y == 0) | (y == -1), 3, y).astype(dtype)
        for opcode in ("and", "or", "xor", "minimum", "maximum"):
            yield opcode, getattr(np, opcode if opcode[0] == "m" else f"bitwise_{opcode}")(x, y), x, y
        for given, by in ((divisor, divisor), (7, np.full_like(x, 7))):
            yield "divide", exactly(quotient, x, by), x, given
            yield "remainder", exactly(lambda a, b: a - quotient(a, b) * b, x, by), x, given
        for count in (y & bits - 1, 3):
            yield "shift_left", x << count, x, count
            yield "shift_right", x >> count, x, count
        yield "not", ~x, x
        yield "count_ones", exactly(lambda a: (a % 2**bits).bit_count(), x), x
        yield "leading_zeros", exactly(lambda a: bits - (a % 2**bits).bit_length(), x), x
    for target in INTEGERS + FLOATS:
        fits = dtype not in FLOATS or target in FLOATS
        source = x if fits else np.where(abs(x) < 127, abs(x) if target[0] == "u" else x, 0)
        if target != dtype:
            yield "convert", source.astype(target), source


def kernel(name, lanes, opcode, expected, *operands):
    def spelt(array, in_memory=False):
        return vector_type("i8" if in_memory and array.dtype == bool else scalar_type(BY_NUMPY[array.dtype]), lanes)

    lines, values, params = ["%i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()"], [], ["ptr %out"]
    for at, operand in enumerate(operands):
        if isinstance(operand, int):
            values.append(f"splat (i{8 * expected.itemsize} {operand})" if lanes else operand)
            continue
        params.append(f"ptr %in{at}")
        lines.append(f"%p{at} = getelementptr {spelt(operand, True)}, ptr %in{at}, i32 %i")
        lines.append(f"%m{at} = load {spelt(operand, True)}, ptr %p{at}")
        cast = "trunc" if operand.dtype == bool else "bitcast"
        lines.append(f"%v{at} = {cast} {spelt(operand, True)} %m{at} to {spelt(operand)}")
        values.append(f"%v{at}")
    spelling = template(opcode, BY_NUMPY[expected.dtype], BY_NUMPY[operands[0].dtype], len(operands), lanes)
    stored = spelt(expected, True)
    lines.append(f"%r = {spelling.format(*values)}")
    lines.append(f"%s = {'zext' if expected.dtype == bool else 'bitcast'} {spelt(expected)} %r to {stored}")
    lines += [f"%q = getelementptr {stored}, ptr %out, i32 %i", f"store {stored} %s, ptr %q", "ret void", "}"]
    return "\n".join([f"define ptx_kernel void @{name}({', '.join(params)}) {{", *lines])


def assert_same(got, expected, what=""):
    np.testing.assert_array_equal(got, expected, what)
    if expected.dtype.kind == "f":
        assert (np.signbit(got) == np.signbit(expected))[~np.isnan(expected)].all(), what


@pytest.mark.parametrize(("lanes", "arch"), [(0, "sm_80"), (4, "sm_90")])
@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_core_ops(to_ptx, launch, dtype, lanes, arch):
    every = list(cases(dtype))
    module = PtxModule(to_ptx("\n".join(kernel(f"k{at}", lanes, *case) for at, case in enumerate(every)), arch))
    for at, (opcode, expected, *operands) in enumerate(every):
        arrays = [np.zeros_like(expected), *(x for x in operands if not isinstance(x, int))]
        width = max(1, lanes)
        assert_same(launch(module, *arrays, name=f"k{at}", block=COUNT // width)[0], expected, opcode)
        for start in (24, 44, 100):  # a lone thread's registers are scalars
            alone = launch(module, *(x[start : start + width] for x in arrays), name=f"k{at}", block=1)[0]
            assert_same(alone, expected[start : start + width], opcode)


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("prmt.b32 %r0, 0x33221100, 0x77669544, 0xD531;", 0xFF953311),
        ("bfe.u32 %r0, 0xABCD1234, 12, 8;", 0xD1),
        ("bfe.s32 %r0, 0xABCD1234, 12, 8;", 0xFFFFFFD1),
        ("bfe.s32 %r0, 0xABCD1234, 28, 40;", 0xFFFFFFFA),
        ("bfe.s32 %r0, -1, 4, 0;", 0),
        ("bfi.b32 %r0, 0xFFF, 0x12345678, 8, 4;", 0x12345F78),
        ("shf.l.wrap.b32 %r0, 0xA0000000, 1, 36;", 0x1A),
        ("shf.r.clamp.b32 %r0, 5, 9, 36;", 9),
        ("shl.b32 %r0, 1, 32;", 0),
        ("shr.s32 %r0, -8, 0x80000001;", 0xFFFFFFFF),
        ("brev.b32 %r0, 6;", 0x60000000),
        ("mad.wide.s16 %r0, -300, 300, 90001;", 1),
        ("add.cc.u32 %r0, -1, 1; addc.cc.u32 %r0, -1, 0; addc.u32 %r0, 4, 0;", 5),
        ("sub.cc.u32 %r0, 0, 1; subc.u32 %r0, 4, 0;", 3),
        ("div.s32 %r0, 0x80000000, -1;", 0x80000000),
        ("{ .reg .b16 tmp; mov.b32 {tmp, %h0}, 0x12345678; } mov.b32 %r0, {1, %h0};", 0x12340001),
        ("mul.rn.f32 %r0, 0f00800000, 0fBF000000;", 0x80400000),
        ("mul.rn.ftz.f32 %r0, 0f00800000, 0fBF000000;", 0x80000000),
        ("mul.ftz.f32 %r0, 0f00400000, 0f41000000;", 0),
        ("ex2.approx.f32 %r0, -127.0;", 0x00400000),
        ("ex2.approx.ftz.f32 %r0, -127.0;", 0),
        ("max.f32 %r0, 0f7FC00000, 1.0;", 0x3F800000),
        ("max.f32 %r0, 0f7F800001, 1.0;", 0x3F800000),
        ("max.NaN.f32 %r0, 0f7FC00000, 1.0;", 0x7FFFFFFF),
        ("setp.ltu.f32 %p0, 0f7FC00000, 1.0; setp.ne.f32 %p1, 0f7FC00000, 1.0; @%p0 mov.b32 %r0, 1; @%p1 trap;", 1),
        ("cvt.rzi.s32.f32 %r0, 3e9;", 0x7FFFFFFF),
        ("cvt.rzi.u32.f32 %r0, -3.0;", 0),
        ("cvt.rzi.s32.f32 %r0, 0f7FC00000;", 0),
        ("cvt.rzi.s32.f64 %r0, 0d7FF8000000000000;", 0x80000000),
        ("cvt.rn.bf16x2.f32 %r0, 0f3F818000, 0f3F808000;", 0x3F823F80),
    ],
)
def test_instruction(run, statements, expected):
    assert run(f"{statements} st.global.b32 [%at], %r0;").tolist() == [expected] * 32


def nearest(exact, dtype):
    """Rounds a fraction once."""
    info = np.finfo(dtype)
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    ulp = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    rounded = round(exact / ulp) * ulp
    return float(rounded) if abs(rounded) < 2**info.maxexp else np.inf if exact > 0 else -np.inf


@pytest.mark.parametrize(("fma", "dtype"), [(fma32, np.float32), (fma64, np.float64)])
def test_fma_rounds_once(fma, dtype):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    a, b, c = np.ldexp(random.uniform(-1, 1, (3, 2000)), random.integers(info.minexp, info.maxexp, (3, 2000))).astype(
        dtype
    )
    a[:1000], b[:1000] = random.normal(size=(2, 1000))
    c[:500] = -a[:500] * b[:500]
    # Products a hair's breadth from half a unit in the last place of c, which is where rounding twice fails.
    hair = random.integers(1, 9, 500) * info.eps
    c[500:1000] = np.ldexp(random.uniform(1, 2, 500), random.choice([0, info.minexp + 30], 500))
    a[500:1000], b[500:1000] = (1 + hair) * np.spacing(c[500:1000]) / 2, 1 - hair
    expected = [
        nearest(Fraction(x) * Fraction(y) + Fraction(z), dtype) for x, y, z in zip(*np.array([a, b, c]).tolist())
    ]
    assert fma(a, b, c).tolist() == expected
    assert [fma(a[at], b[at], c[at]) for at in range(0, 2000, 20)] == expected[::20]
    a, b, c, expected = np.array(
        [
            [info.max, 2, -np.inf, -np.inf],
            [np.inf, 0, 1, np.nan],
            [0, -1, -0.0, -0.0],
            [2, 3, -6, 0],
            [np.inf, 1, 1, np.inf],
        ],
        dtype,
    ).T
    assert_same(fma(a, b, c), expected)
