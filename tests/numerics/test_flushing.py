"""With `ftz`, what is known while compiling gives what it would give as an argument."""

import numpy as np
import pytest
from programs import program

import fusewright as fw

# Each makes or meets a subnormal. The last operand stays a constant when the others become arguments.
CASES = [
    ("multiply(A, B)", 1e-20, 1e-20),
    ("multiply(A, B)", 1e-40, 1e30),
    ("multiply(A, B)", 1e-40, 1),
    ("multiply(A, B)", 1e-40, -1),
    ("add(A, B)", 1e-40, -0.0),
    ("add(A, B)", 1e-40, 1e-40),
    ("subtract(A, B)", 1e-40, 0),
    ("subtract(A, B)", 1.5e-38, 1.4e-38),
    ("divide(A, B)", 1e-40, 1),
    ("divide(A, B)", 1e-30, 1e10),
    ("power(A, B)", 1e-40, 1),
    ("power(A, B)", 2, -140),
    ("maximum(A, B)", 1e-40, -1),
    ("sqrt(A)", 1e-40, 0),
    ("ceil(A)", 1e-40, 0),
    ("exponential(A)", -95, 0),
    ("SHAPE convert(GREATER)", 1e-40, 0),
    ("SHAPE convert(WIDE convert(A))", 1e-40, 0),
    ("real(multiply(complex(A, B), complex(A, B)))", 1e-20, 0),
    ("multiply(SHAPE bitcast-convert(BITS convert(A)), B)", 77, 1e30),
    ("multiply(divide(SHAPE convert(BITS convert(A)), B), divide(A, B))", 1, 1e20),
]


def results(target, dims, known, ftz=True):
    """`known` says whether the first and the second operands are constants."""
    lines, args = [], []
    for n, (operation, *operands) in enumerate(CASES):
        for name, value, is_known in zip("ab", operands, known):
            given = f"broadcast(f32[] constant({value}))" if is_known else f"parameter({len(args)})"
            lines.append(f"{name}{n} = f32{dims} {given}")
            args += [] if is_known else [np.full(dims, value, np.float32)]
        lines.append(f"greater{n} = compare(a{n}, b{n}), direction=GT")
        words = {"SHAPE": f"f32{dims}", "WIDE": f"f64{dims}", "BITS": f"s32{dims}", "GREATER": f"greater{n}"}
        for word, text in (words | {"A": f"a{n}", "B": f"b{n}"}).items():
            operation = operation.replace(word, text)
        lines.append(f"r{n} = {operation}")
    text = program("\n".join([*lines, f"r = tuple({', '.join(f'r{n}' for n in range(len(CASES)))})"]))
    return dict(zip(CASES, fw.compile(text, target=target, ftz=ftz)(*args)))


@pytest.mark.parametrize(("known", "dims"), [((True, True), []), ((False, True), [19])], ids=["both", "one"])
def test_constants_are_flushed_as_arguments_are(target, known, dims):
    assert [case for case, result in results(target, dims, known).items() if result.any()] == []


def test_the_interpreter_flushes_them_too():
    assert not any(results("interpreter", [], (True, True)).values())


def test_without_ftz_none_is_flushed():
    assert all(results("cpu", [], (True, True), ftz=False).values())
