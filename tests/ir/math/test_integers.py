"""Integer ops against Python's integers, with XLA's answers where C has none."""

import random
import re

import ml_dtypes
import numpy as np
import pytest
from programs import checked, program

import fusewright as fw
from fusewright.ir.graph.dtypes import BY_NAME

INTEGERS = [dtype for dtype in BY_NAME.values() if dtype.is_integer]


def quotient(x, y):
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) if y else -1


def rules(width):
    span = 1 << width
    return {
        "add(x, y)": lambda x, y: x + y,
        "subtract(x, y)": lambda x, y: x - y,
        "multiply(x, y)": lambda x, y: x * y,
        "mulhi(x, y)": lambda x, y: x * y >> width,
        "divide(x, y)": quotient,
        "remainder(x, y)": lambda x, y: x - quotient(x, y) * y,
        "power(x, y)": lambda x, y: pow(x, abs(y), span) if y >= 0 or abs(x) == 1 else 0,
        "maximum(x, y)": max,
        "minimum(x, y)": min,
        "xor(x, y)": lambda x, y: x ^ y,
        "shift-left(x, y)": lambda x, y: x << min(y % span, width),
        "shift-right-logical(x, y)": lambda x, y: x % span >> min(y % span, width),
        "shift-right-arithmetic(x, y)": lambda x, y: (x + span // 2) % span - span // 2 >> min(y % span, width),
        "not(x)": lambda x, y: ~x,
        "negate(x)": lambda x, y: -x,
        "popcnt(x)": lambda x, y: (x % span).bit_count(),
        "count-leading-zeros(x)": lambda x, y: width - (x % span).bit_length(),
    }


def edge_values(dtype):
    info = ml_dtypes.iinfo(dtype.numpy)
    wanted = [
        info.min,
        info.min + 1,
        -7,
        -2,
        -1,
        0,
        1,
        2,
        3,
        dtype.bits - 1,
        dtype.bits,
        63,
        64,
        info.max // 3,
        info.max,
    ]
    return sorted({v for v in wanted if info.min <= v <= info.max})


def check(dtype, table, results, pairs):
    low = ml_dtypes.iinfo(dtype.numpy).min
    for (call, rule), got in zip(table.items(), results):
        assert got.tolist() == [(rule(x, y) - low) % (1 << dtype.bits) + low for x, y in pairs], call


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_every_op_on_edge_values(run, dtype):
    table = rules(dtype.bits)
    if dtype.is_signed:
        table |= {"abs(x)": lambda x, y: abs(x), "sign(x)": lambda x, y: (x > 0) - (x < 0)}
    pairs = [(x, y) for x in edge_values(dtype) for y in edge_values(dtype)]
    arrays = [np.array(column, dtype.numpy) for column in zip(*pairs)]
    check(dtype, table, run([(dtype.numpy, call) for call in table], *arrays), pairs)


@pytest.mark.parametrize("name", ["s4", "s32", "u64"])
def test_literal_divisors_and_shifts(run, name):
    dtype = BY_NAME[name]
    values = edge_values(dtype)
    table = {call: rule for call, rule in rules(dtype.bits).items() if call.startswith(("div", "rem", "shift"))}
    literals = "\n".join(
        f"c{at} = {name}[] constant({y})\ny{at} = {name}[N] broadcast(c{at}), dimensions={{}}"
        for at, y in enumerate(values)
    )
    calls = [(dtype.numpy, call.replace("y)", f"y{at})")) for at in range(len(values)) for call in table]
    results = run(calls, np.array(values, dtype.numpy), prelude=literals)
    for at, y in enumerate(values):
        check(dtype, table, results[at * len(table) :], [(x, y) for x in values])


@pytest.mark.parametrize("dtype", [dtype for dtype in INTEGERS if dtype.bits >= 8], ids=str)
def test_quotients_that_are_nearly_whole_at_every_size(run, dtype):
    """A vector is divided as floats, which must not round up, nor be trusted with more bits than they have."""
    choices, info, pairs = random.Random(0), np.iinfo(dtype.numpy), []
    for bits in [*range(1, info.max.bit_length() + 1)] * 40:
        y = choices.getrandbits(choices.randint(1, bits)) + 1
        x = (choices.choice([(1 << bits) - 1, choices.getrandbits(bits)]) // y) * y + choices.choice([-1, 0, 1])
        x, y = (min(max(n * choices.choice([1, -1 if dtype.is_signed else 1]), info.min), info.max) for n in (x, y))
        pairs.append((x, y))
    pairs.sort(key=lambda pair: abs(pair[0]))  # so that whole vectors are small
    table = {call: rule for call, rule in rules(dtype.bits).items() if call.startswith(("div", "rem"))}
    arrays = [np.array(column, dtype.numpy) for column in zip(*pairs)]
    check(dtype, table, run([(dtype.numpy, call) for call in table], *arrays), pairs)


@pytest.mark.parametrize(("size", "is_by_floats"), [(64, True), (1, False)])
def test_only_a_vector_is_divided_as_floats(size, is_by_floats):
    text = f"ENTRY m {{ x = s32[{size}] parameter(0) y = s32[{size}] parameter(1) r = divide(x, y) }}"
    assert ("fdiv" in fw.compile(text).emit("llvm")) == is_by_floats


@pytest.mark.parametrize("direction", ["LT", "LE", "GT", "GE", "EQ", "NE"])
@pytest.mark.parametrize(
    ("value", "low", "high"),
    [
        ("s64[256] convert(s8[256] convert(x))", -128, 127),
        ("s64[256] convert(u8[256] convert(x))", 0, 255),
        ("s64[256] iota(), iota_dimension=0", 0, 255),
        ("s64[256] convert(counts)", -128, 127),
        ("clamp(s64[] constant(-5), x, s64[] constant(9))", -5, 9),
    ],
)
def test_a_comparison_goes_only_if_the_range_decides_it(value, low, high, direction):
    for bound in (low - 1, low, high, high + 1):
        text = program(f"""x = s64[256] parameter(0)  counts = s8[256] iota(), iota_dimension=0  v = {value}
            r = compare(v, s64[256] broadcast(s64[] constant({bound}))), direction={direction}""")
        x = np.arange(256) - 128
        executable = checked(text, x)
        is_decided = len(set(executable(x))) == 1
        assert bool(re.search(r"(less|equal)\.pred", executable.emit("loops"))) != is_decided
