"""Subscripts are 32-bit numbers. Loops stay apart wherever two of them can be equal by wrapping around."""

import pytest
from spirv.interpreter import run
from spirv.shaders import shader

from fusewright import spirv


def pair(limits, written, read=None):
    return f"for i in range({limits}):\n  a[{written}] = i\nfor i in range({limits}):\n  b[i] = a[{read or written}]\n"


def tiles(rows, columns, index):
    nest = f"for i in range({rows}):\n  for j in range({columns}):\n    "
    return f"{nest}a[{index}] = i\n{nest}b[i * 8 + j] = a[{index}]\n"


def stepped(trips, step=1 << 28):
    loop = f"k = 0\nfor i in range({trips}):\n  {{}}\n  k += {step}\n"
    return loop.format("a[k] = i") + loop.format("b[i] = a[k]")


def chosen(most):
    return f"m = 3\nif n > 0:\n  m = {most}\n" + pair("m", "i << 28")


def between(index):
    return f"for i in range(4):\n  a[(i << 28) + (1 << 30)] = i\ns = a[{index}]\nfor i in range(4):\n  b[i] = s\n"


# A program that fuses, and the nearest one whose subscripts wrap. Both are run with n = 17.
CASES = {
    "the trip count": (pair(4096, "i << 20"), pair(4097, "i << 20")),
    "counting down": (pair("15, -1, -1", "i << 28"), pair("16, -1, -1", "i << 28")),
    "a negative factor": (pair(16, "i * -268435456"), pair(17, "i * -268435456")),
    "an unknown origin": (pair(16, "n + (i << 28)"), pair(17, "n + (i << 28)")),
    "the counter's step": (pair("0, 4096, 256", "i << 20"), pair("0, 4097, 256", "i << 20")),
    "a second induction variable": (stepped(16), stepped(17)),
    "a masked bound": (pair("n & 15", "i << 28"), pair("n & 31", "i << 28")),
    "a clamped bound": (pair("min(n, 16)", "i << 28"), pair("min(n, 17)", "i << 28")),
    "a chosen bound": (chosen(16), chosen(17)),
    "no known bound": (pair("n", "i << 16"), pair("n", "i << 28")),
    "an inner loop": (tiles(2, 2, "(i << 30) + j"), tiles(2, 5, "(i << 30) + (j << 28)")),
    "rows": (tiles(16, 2, "(i << 28) + j"), tiles(17, 2, "(i << 28) + j")),
    "offsets": (
        pair(4, "i + 2147483000", "i - 2147483000"),
        pair(4, "i + 2147483646", "i - 2147483647"),
    ),
    "low bits that differ": (pair(17, "i << 28", "(i << 28) + 1"), pair(17, "i << 28", "(i << 28) - (1 << 28)")),
    "a product": (pair(4, "i * ((n & 1) + 1) + 99", "i"), pair(17, "i * (n & 16) * (1 << 24)")),
    "byte addresses": (pair(16, "shift(n + (i << 28), 2)"), pair(17, "shift(n + (i << 28), 2)")),
    "code between": (between("0"), between("1 << 30")),
}


@pytest.mark.parametrize("name", CASES)
def test_subscripts_that_can_wrap_do_not_fuse(name):
    for source, fuses in zip(CASES[name], (True, False)):
        module = shader(source)
        before = run(module, 17)
        assert (spirv.fuse_loops(module)[0].refusal is None) == fuses
        assert run(module, 17) == before


@pytest.mark.parametrize(
    ("limits", "index", "fuses"),
    [
        (1 << 22, "i * 1024", True),
        ((1 << 22) + 1, "i * 1024", False),
        ((1 << 30) + 1, "i * 4", False),
        ("n & 8388607", "i * 1024", False),
        ("min(n, 5000000)", "i * 1024", False),
        ("n + 5000000", "i * 1024", False),
        ("n * 1000", "i * 1024", False),
        ("5000000 // n", "i * 1024", False),
        ("0, 5000000, n", "i * 1024", False),
        ("0, 50000, n", "i * 1024", True),
        ("n * n", "i * 1024", True),
        ("n", "i << 20", False),
    ],
)
def test_loops_too_long_to_run_here(limits, index, fuses):
    assert (spirv.fuse_loops(shader(pair(limits, index)))[0].refusal is None) == fuses
