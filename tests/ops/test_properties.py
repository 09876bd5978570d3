"""Expanded ops against the interpreter, on random shapes and attributes."""

import math

import numpy as np
import pytest
from ops.cases import agreed, any_bits, braces, epsilon, normal, pick, shape, sizes, whole

from fusewright.ir.graph.dtypes import BY_NAME
from fusewright.passes.cost import contractions

INEXACT = ["f32", "f64", "c64", "c128", "f16", "bf16"]


def truth(random):
    return pick(random, ["true", "false"])


def test_fft(for_seeds):
    def check(random):
        kind, name = pick(random, ["FFT", "IFFT", "RFFT", "IRFFT"]), pick(random, ["c64", "c128"])
        lengths = sizes(random, random.integers(3), 1, 6)
        longest = pick(random, [3, 40, 700])
        lengths.insert(random.integers(len(lengths) + 1), int(random.integers(1, longest)))
        dims = [*sizes(random, random.integers(3), 1, 3), *lengths]
        if kind == "IRFFT":
            dims[-1] = dims[-1] // 2 + 1
        x = normal(random, BY_NAME[name].real.name if kind == "RFFT" else name, dims)
        operation = f"fft(x), fft_type={kind}, fft_length={braces(lengths)}"
        agreed(operation, tolerance=8 * epsilon(name), floor=1 / math.prod(lengths), x=x)

    for_seeds(check, 10)


def triangle_dims(random):
    return sizes(random, random.integers(3), 1, 2), int(random.integers(0, pick(random, [4, 12, 12, 110])))


def test_cholesky(for_seeds):
    def check(random):
        name, (batch, n), lower = pick(random, INEXACT), triangle_dims(random), truth(random)
        root = normal(random, name, [*batch, n, n]).astype(np.complex128 if name[0] == "c" else np.float64)
        a = root @ root.conj().swapaxes(-1, -2) + n * np.eye(n)
        if n and random.random() < 0.3:
            a.reshape(-1, n, n)[0, n // 2, n // 2] = pick(random, [-1, 0, np.nan])
        a = np.where(np.tri(n, dtype=bool) if lower == "true" else np.tri(n, dtype=bool).T, a, np.nan)
        agreed(f"cholesky(a), lower={lower}", tolerance=4 * epsilon(name), a=a.astype(BY_NAME[name].numpy))

    for_seeds(check, 4)


def test_triangular_solve(for_seeds):
    def check(random):
        name, (batch, n), k = pick(random, INEXACT), triangle_dims(random), int(random.integers(0, 6))
        left, lower, unit = truth(random), truth(random), truth(random)
        a = normal(random, name, [*batch, n, n]) / (4 * n + 1) + np.eye(n)
        read = np.tri(n, k=-(unit == "true"), dtype=bool)
        a = np.where(read if lower == "true" else read.T, a, np.nan).astype(BY_NAME[name].numpy)
        b = normal(random, name, [*batch, *([n, k] if left == "true" else [k, n])])
        transposition = pick(random, ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])
        attributes = f"left_side={left}, lower={lower}, unit_diagonal={unit}, transpose_a={transposition}"
        agreed(f"triangular-solve(a, b), {attributes}", tolerance=8 * epsilon(name), a=a, b=b)

    for_seeds(check, 8)


def test_scan(for_seeds):
    def check(random):
        name, rest = pick(random, ["s32", "f32", "u8", "c64"]), sizes(random, random.integers(3), 0, 3)
        axis, step = random.integers(len(rest) + 1), shape(name, rest)
        body = f"""body {{
          x = {step} parameter(0) y = {step} parameter(1) carry = {step} parameter(2) count = s32[] parameter(3)
          next = subtract(multiply(x, y), carry)
          r = tuple(carry, x, next, add(count, s32[] constant(1)))
        }}"""
        dims = [*rest[:axis], random.integers(7), *rest[axis:]]
        operation = f"scan(x, y, c, n), dimensions={{{axis}}}, num_carries=2, is_reverse={truth(random)}, to_apply=body"
        x, y, c = (whole(random, name, each) for each in (dims, dims, rest))
        agreed(operation, body, x=x, y=y, c=c, n=np.int32(5))

    for_seeds(check, 8)


def test_ragged_dot(for_seeds, monkeypatch):
    def check(random):
        height = int(random.integers(1, 4))
        monkeypatch.setattr(contractions, "ragged_piece", lambda target, rows, groups: min(rows, height))
        extent = dict(zip("bmpkqng", sizes(random, 7, 1, 4)))
        ragged = pick(random, "mpkqmpkqb")
        left, right = ("".join(random.permutation(list(axes))) for axes in ("bmpkq", "bkqn" + "g" * (ragged in "mp")))
        free = [axis for axis in left if axis in "mp"]
        leading = {"b": "", "k": "b", "q": "bk", free[0]: "b", free[1]: "b" + free[0]}[ragged] * random.integers(2)
        attributes = ", ".join(
            f"{side}_{role}_dims={braces(axes.index(axis) for axis in chosen if axis in axes)}"
            for side, axes, last in (("lhs", left, ("ragged", ragged)), ("rhs", right, ("group", "g")))
            for role, chosen in (("batch", "b"), ("contracting", "kq"), last)
        )
        name = pick(random, ["f32", "s32", "bf16", "c64"])
        x, y = (whole(random, name, [extent[axis] for axis in axes]) for axes in (left, right))
        groups = whole(random, pick(random, ["s32", "s64"]), [extent[axis] for axis in leading + "g"], 0, 2)
        agreed(f"ragged-dot(x, y, groups), {attributes}", x=x, y=y, groups=groups)

    for_seeds(check, 8)


def test_rng_bit_generator(for_seeds):
    def check(random):
        algorithm = pick(random, ["rng_three_fry", "rng_philox", "rng_default"])
        state = any_bits(random, "u64", [2 if algorithm == "rng_three_fry" else pick(random, [2, 3])])
        if random.random() < 0.4:
            state[1] = 2**64 - 3
        bits = shape(pick(random, ["u8", "u16", "u32", "s32", "u64", "f32"]), sizes(random, random.integers(4), 0, 7))
        agreed(f"(u64[{state.size}], {bits}) rng-bit-generator(state), algorithm={algorithm}", state=state)

    for_seeds(check, 8)


def test_stochastic_convert(for_seeds):
    def check(random):
        name, to = pick(random, ["f32", "f64", "f16", "bf16", "f8e5m2"]), pick(random, ["s8", "s32", "s64", "s4"])
        x = np.concatenate([any_bits(random, name, [32]), normal(random, name, [96])])
        agreed(f"{to}[128] stochastic-convert(x, u)", x=x, u=any_bits(random, f"u{BY_NAME[name].bits}", [128]))

    for_seeds(check, 4)


def test_batch_norm(for_seeds):
    def check(random):
        name, dims = pick(random, ["f32", "f64", "f16", "bf16"]), sizes(random, random.integers(1, 5), 1, 5)
        feature = random.integers(len(dims))
        arrays = {key: normal(random, name, dims) for key in ("x", "g")}
        arrays |= {key: abs(normal(random, name, [dims[feature]])) for key in ("scale", "offset", "mean", "variance")}
        call = pick(
            random,
            [
                "inference(x, scale, offset, mean, variance)",
                "training(x, scale, offset)",
                "grad(x, scale, mean, variance, g)",
            ],
        )
        operation = f"batch-norm-{call}, epsilon=0.25, feature_index={feature}"
        agreed(operation, tolerance=16 * epsilon(name), floor=math.sqrt(math.prod(dims)), **arrays)

    for_seeds(check, 6)


# Each leaves in `v` a function of the s32 scalars `a` and `b`.
HELPERS = """
plus { a = s32[] parameter(0) b = s32[] parameter(1) r = add(a, b) }
twice { a = s32[] parameter(0) r = add(a, a) }
minus { a = s32[] parameter(0) r = negate(a) }
small { a = s32[] parameter(0) r = compare(a, s32[] constant(40)), direction=LT }
grow { a = s32[] parameter(0) r = add(add(abs(a), abs(a)), s32[] constant(1)) }
"""
AWKWARD = [
    "p = compare(a, b), direction=LT  v = conditional(p, a, b), true_computation=twice, false_computation=minus",
    "v = conditional(a, a, b, b), branch_computations={twice, minus, grow}",
    "t = s32[5] constant({3, 1, 4, 1, 2})  e = dynamic-slice(t, add(a, b)), dynamic_slice_sizes={1}"
    "  v = s32[] reshape(e)",
    "w = s32[4] broadcast(b), dimensions={}  i = s32[4] iota(), iota_dimension=0"
    "  v = reduce(xor(w, i), a), dimensions={0}, to_apply=plus",
    "w = while(and(a, s32[] constant(7))), condition=small, body=grow  v = subtract(w, b)",
]


def awkward_combiner(random):
    return f"{HELPERS} f {{ a = s32[] parameter(0) b = s32[] parameter(1) {pick(random, AWKWARD)} }}"


def mapped(random, x):
    return "map(x, y), to_apply=f", {"y": whole(random, "s32", x.shape)}


def windowed(random, x):
    fields = {name: sizes(random, x.ndim, 1, 2) for name in ("size", "stride", "lhs_dilate", "rhs_dilate")}
    fields["pad"] = [f"{random.integers(2)}_{random.integers(2)}" for _ in x.shape]
    window = " ".join(f"{name}={'x'.join(map(str, values))}" for name, values in fields.items())
    return f"reduce-window(x, z), window={{{window}}}, to_apply=f", {"z": np.int32(1)}


def reduced(random, x):
    axes = [axis for axis in range(x.ndim) if random.random() < 0.6]
    return f"reduce(x, z), dimensions={braces(axes)}, to_apply=f", {"z": np.int32(1)}


def scattered(random, x):
    axis, window = random.integers(x.ndim), [int(random.integers(1, size + 1)) for size in x.shape]
    attributes = f"update_window_dims={braces(range(1, x.ndim + 1))}, inserted_window_dims={{}}"
    attributes += f", scatter_dims_to_operand_dims={{{axis}}}, index_vector_dim=1"
    arrays = {"i": whole(random, "s32", [5], -1, 4), "u": whole(random, "s32", [5, *window])}
    return f"scatter(x, i, u), {attributes}, to_apply=f", arrays


@pytest.mark.parametrize("write", [mapped, scattered])
def test_any_computation_at_each_element(for_seeds, write):
    def check(random):
        x = whole(random, "s32", sizes(random, random.integers(1, 4)))
        operation, arrays = write(random, x)
        agreed(operation, awkward_combiner(random), x=x, **arrays)

    for_seeds(check, 6)


@pytest.mark.parametrize("write", [reduced, windowed])
def test_any_computation_as_a_combiner(for_seeds, write):
    """The combiner picks the least by an awkward key, so that it may be applied in any order."""

    def check(random):
        x = whole(random, "s32", sizes(random, random.integers(1, 4)))
        operation, arrays = write(random, x)
        agreed(operation, awkward_order(random) + LEAST, x=x, **arrays)

    for_seeds(check, 6)


def awkward_order(random):
    return f"{HELPERS} key {{ a = s32[] parameter(0) b = s32[] constant(1) {pick(random, AWKWARD)} }}"


KEYS = "a = s32[] parameter(0) b = s32[] parameter(1) ka = call(a), to_apply=key kb = call(b), to_apply=key"
LEAST = f"""f {{ {KEYS}
  tie = compare(ka, kb), direction=EQ  first = compare(ka, kb), direction=LT
  r = select(tie, minimum(a, b), select(first, a, b))
}}"""


def test_any_computation_as_a_comparator(for_seeds):
    def check(random):
        dims = sizes(random, random.integers(1, 3), 1, 13)
        less = f"f {{ {KEYS} c = f32[] parameter(2) d = f32[] parameter(3) r = compare(ka, kb), direction=LT }}"
        operation = f"sort(x, y), dimensions={{{random.integers(len(dims))}}}, is_stable=true, to_apply=f"
        agreed(operation, awkward_order(random) + less, x=whole(random, "s32", dims), y=normal(random, "f32", dims))

    for_seeds(check, 6)
