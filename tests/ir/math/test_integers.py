"""Integer ops against Python's integers, with XLA's answers where C has none."""

import ml_dtypes
import numpy as np
import pytest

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
