"""The narrow and complex types, through every kind of op that takes them."""

import numpy as np
import pytest
from ops.cases import TYPES, agreed, any_bits, epsilon, normal, pick, run, shape, whole

from fusewright.errors import Error
from fusewright.ir.graph.dtypes import BY_NAME
from fusewright.ir.graph.ops import OPS, infer
from fusewright.ir.graph.ops.traits import (
    ELEMENTWISE,
)
from fusewright.ir.graph.shapes import Shape

NARROW = [name for name in TYPES if BY_NAME[name].bits < 8 or name.startswith("f8")]
ROUNDED = [opcode for opcode, op in OPS.items() if "result_accuracy" in op.attrs] + ["power", "atan2"]


def plain_opcodes(name):
    """The elementwise ops that take the type, and need no attribute."""
    for opcode, op in OPS.items():
        try:
            infer(opcode, [Shape(BY_NAME[name])] * len(op.operands), {})
        except Error:
            continue
        if opcode in ELEMENTWISE:
            yield opcode


def test_exact_ops_on_any_bits(for_seeds):
    def check(random):
        name = pick(random, NARROW)
        opcodes = [opcode for opcode in plain_opcodes(name) if opcode not in ROUNDED or BY_NAME[name].is_integer]
        calls = [f"{opcode}({', '.join('xyz'[: len(OPS[opcode].operands)])})" for opcode in opcodes]
        calls += [f"{pick(random, TYPES)}[64] convert(x)" for _ in range(4)]
        agreed(f"tuple({', '.join(calls)})", **{key: any_bits(random, name, [64]) for key in "xyz"})

    for_seeds(check, 8)


def test_functions_of_narrow_floats(for_seeds):
    """f32's own error may tip the second rounding, to a neighbouring value."""

    def check(random):
        name, opcode = pick(random, [name for name in NARROW if name[0] == "f"]), pick(random, ROUNDED)
        arrays = {key: any_bits(random, name, [256]) for key in "xy"[: len(OPS[opcode].operands)]}
        got, wanted = (
            run(f"{opcode}({', '.join(arrays)})", "", target, **arrays)[0] for target in ("cpu", "interpreter")
        )
        distance = np.abs(got.view(np.uint8).astype(int) - wanted.view(np.uint8))
        assert ((distance <= 1) | (got == wanted) | (np.isnan(got) & np.isnan(wanted))).all(), f"{opcode} of {name}"

    for_seeds(check, 6)


def test_functions_of_complex_numbers(for_seeds):
    def check(random):
        name = pick(random, ["c64", "c128"])
        opcode = pick(random, list(plain_opcodes(name)))
        arrays = {key: normal(random, name, [40]) for key in "xyz"[: len(OPS[opcode].operands)]}
        agreed(f"{opcode}({', '.join(arrays)})", tolerance=64 * epsilon(name), **arrays)

    for_seeds(check, 8)


@pytest.mark.parametrize("name", [name for name in NARROW if name[0] == "f"])
def test_reduce_precision_of_every_narrow_float(name):
    x = np.arange(1 << BY_NAME[name].bits, dtype=np.uint8).view(BY_NAME[name].numpy)
    settings = [(exponent, mantissa) for exponent in (1, 2, 4, 8) for mantissa in (0, 1, 2, 5)]
    lines = "".join(f"reduce-precision(x), exponent_bits={e}, mantissa_bits={m}\nr{e}_{m} = " for e, m in settings)
    agreed(f"{lines}tuple(r, {', '.join(f'r{e}_{m}' for e, m in settings[:-1])})", x=x)


def test_six_bits_are_cast_only_to_six():
    x = np.arange(64, dtype=np.uint8).view(BY_NAME["f6e2m3fn"].numpy)
    (got,) = run("f6e3m2fn[64] bitcast-convert(x)", "", "cpu", x=x)
    assert got.tobytes() == x.tobytes()
    with pytest.raises(Error, match="keeps its width"):
        run("u2[64,3] bitcast-convert(x)", "", "cpu", x=x)


ARRAY_OPS = [
    "transpose(x), dimensions={1,0}",
    "pad(x, z), padding=1_-1_1x0_2",
    "concatenate(x, y, x), dimensions={1}",
    "dynamic-update-slice(x, T[1,1] broadcast(z), s32[] constant(2), s32[] constant(9))",
    "gather(x, i), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1,"
    " slice_sizes={1,5}",
    "scatter(x, i, y), update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0},"
    " index_vector_dim=1, to_apply=larger",
    "reduce(x, z), dimensions={1}, to_apply=larger",
    "reduce(x, z), dimensions={0}, to_apply=plus",
    "reduce-window(x, z), window={size=2x2 pad=1_0x0_1}, to_apply=larger",
    "dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={1}",
    "convolution(x, y), dim_labels=bf_oi->bf",
    "sort(x), dimensions={1}, to_apply=less",
    "T[4,5] iota(), iota_dimension=0",
    "map(x, y), to_apply=larger",
    "collective-permute(x), source_target_pairs={}",
]


def test_array_ops_on_each_type(for_seeds):
    def check(random):
        name = pick(random, [*NARROW, "c64", "c128"])
        scalar = shape(name, [])
        head = f"a = {scalar} parameter(0) b = {scalar} parameter(1)"
        keys = "real(a), real(b)" if name[0] == "c" else "a, b"
        uses = f"larger {{ {head} r = maximum(a, b) }} plus {{ {head} r = add(a, b) }}"
        uses += f" less {{ {head} r = compare({keys}), direction=LT }}"
        x, y, z = (whole(random, name, dims, 1 if name.endswith("fnu") else -1, 2) for dims in ([4, 5], [4, 5], []))
        agreed(
            pick(random, ARRAY_OPS).replace("T[", f"{name}["), uses, x=x, y=y, z=z, i=whole(random, "s32", [4], -1, 4)
        )

    for_seeds(check, 20)
