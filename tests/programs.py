"""Short ways to write a program, run it, and look at what the compiler made of it."""

import re

import numpy as np

import fusewright as fw
from fusewright.backends.cpu.processors import find_processor
from fusewright.options import Options
from fusewright.passes.rewrites.normalize import normalize
from fusewright.tools.cli.arrays import result_leaves

_SCALAR_FUNCTIONS = {
    "add": "{t}[] add(a, b)",
    "mul": "{t}[] multiply(a, b)",
    "max": "{t}[] maximum(a, b)",
    "min": "{t}[] minimum(a, b)",
    "sub": "{t}[] subtract(a, b)",
    "lt": "pred[] compare(a, b), direction=LT",
    "gt": "pred[] compare(a, b), direction=GT",
}


def program(entry, *computations):
    """HLO text with that entry body. A name such as `add_f32` gets its definition."""
    text = "\n".join([*computations, f"ENTRY main {{\n{entry}\n}}"])
    used = sorted(set(re.findall(rf"=({'|'.join(_SCALAR_FUNCTIONS)})_(\w+)", text)))
    functions = [
        f"{kind}_{t} {{ a = {t}[] parameter(0) b = {t}[] parameter(1) r = {_SCALAR_FUNCTIONS[kind].format(t=t)} }}"
        for kind, t in used
    ]
    return "\n".join([*functions, text])


def counted_loop(state, trips, body):
    """The computations `test` and `body` of a loop over the tuple `s`, whose first element `i` becomes `next`."""
    head = f"s = (s32[], {state}) parameter(0)\ni = s32[] get-tuple-element(s), index=0"
    return (
        f"test {{\n{head}\nn = s32[] constant({trips})\nr = compare(i, n), direction=LT\n}}\n"
        f"body {{\n{head}\none = s32[] constant(1)\nnext = add(i, one)\n{body}\n}}"
    )


def arg_extremum(t, direction="GT", index="s32", name="pick"):
    return f"""{name} {{
      a = {t}[] parameter(0) at = {index}[] parameter(1) b = {t}[] parameter(2) bt = {index}[] parameter(3)
      better = compare(a, b), direction={direction}  nan = compare(a, a), direction=NE
      same = compare(a, b), direction=EQ  lower = compare(at, bt), direction=LT
      keep = or(better, nan)
      r = tuple(select(keep, a, b), select(or(keep, and(same, lower)), at, bt))
    }}"""


def arguments(text, whole=False):
    """Seeded arguments. Sums of `whole` numbers are exact in any order."""
    random = np.random.default_rng(0)
    shapes = [parameter.shape for parameter in fw.parse(text).entry.parameters]
    return [
        np.asarray(
            random.integers(-3, 4, s.dims) if whole or s.dtype.is_integer else random.normal(size=s.dims)
        ).astype(s.dtype.numpy)
        for s in shapes
    ]


def checked(text, *args, tolerance=0, **options):
    """The executable, once it has agreed with the interpreter, within a tolerance relative to the largest value."""
    args = args or arguments(text, whole=not tolerance)
    executable = fw.compile(text, **options)
    expected = result_leaves(fw.compile(text, target="interpreter")(*args))
    for got, wanted in zip(result_leaves(executable(*args)), expected, strict=True):
        if tolerance:
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * np.abs(wanted).max(), strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)
    return executable


def normal_form(module):
    return normalize(module, find_processor(Options()).target)


def kernel_count(executable):
    return len(executable.explain().kernels)


def steps(executable):
    """The program's steps, as text."""
    return executable.emit("loops").rpartition("program:")[2]
