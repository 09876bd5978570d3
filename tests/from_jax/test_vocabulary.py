"""Whatever the installed JAX can emit for the CPU is read. CI runs this on the oldest JAX and the newest."""

import importlib

import numpy as np
import pytest

import fusewright as fw
from fusewright.frontend.stablehlo.ops import RULES

jax = pytest.importorskip("jax")
X = np.float32([0.25, 1.5, 3])

# What JAX never lowers to on the CPU.
UNUSED = """
    stablehlo.send stablehlo.recv stablehlo.set_dimension_size stablehlo.uniform_quantize stablehlo.uniform_dequantize
    chlo._asin_acos_kernel
"""
# Those of XLA's collectives are with the programs for several devices.
ELSEWHERE = "stablehlo.return stablehlo.collective_reduce"


@pytest.mark.parametrize("dialect", ["stablehlo", "chlo"])
def test_each_op_of_the_dialect_has_a_rule(dialect):
    classes = vars(importlib.import_module(f"jaxlib.mlir.dialects.{dialect}")).values()
    names = {each.OPERATION_NAME for each in classes if hasattr(each, "OPERATION_NAME")}
    assert len(names) > 40
    assert names - RULES.keys() <= {*UNUSED.split(), *ELSEWHERE.split()}


def test_each_elementwise_function_agrees_with_xla_as_stablehlo_and_as_hlo():
    unary = "exp2 log2 lgamma digamma erfc erf_inv exp2m1 log2p1 sinpi cospi tanpi asinpi acospi atanpi"
    functions = [getattr(jax.lax, name) for name in unary.split() if hasattr(jax.lax, name)]
    fused = [getattr(jax.lax, name) for name in ("fma", "fmuladd") if hasattr(jax.lax, name)]

    def all_of_them(x):
        normal = jax.random.normal(jax.random.key(0), (5,))
        return normal, *[f(x / 7) for f in functions], *[f(x, x, -x) for f in fused]

    lowered = jax.jit(all_of_them).lower(X)
    for text in (lowered.as_text(), lowered.as_text("hlo")):
        for ours, theirs in zip(fw.compile(text)(X), jax.jit(all_of_them)(X), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=2e-6)


@pytest.mark.parametrize("target", ["cpu", "interpreter", "cuda-sim"])
def test_a_sunk_value_is_computed(target):
    def sinking(x):
        jax.lax.dce_sink((jax.numpy.sin(x), x > 1), prevent_mlir_dce=True)
        return jax.lax.fori_loop(0, 3, lambda _, x: (jax.lax.dce_sink(x, prevent_mlir_dce=True), x + 1)[1], x)

    compiled = fw.jit(sinking, target=target).compile(X)
    assert compiled(X).tolist() == (X + 3).tolist()
    assert "sine" in compiled.emit("hlo")


def test_marks_for_xlas_scheduler_change_no_value():
    from jax._src.state.primitives import create_linear, pin, unpin

    def marked(x):
        doubled = x * 2
        jax.ffi.ffi_call("control_dep", (), has_side_effect=True)(x, doubled)
        return unpin(pin(doubled)), unpin(pin(x, to="vmem")), unpin(create_linear(jax.typeof(x))).shape

    doubled, same, _ = fw.jit(marked)(X)
    assert (doubled.tolist(), same.tolist()) == ((X * 2).tolist(), X.tolist())


if hasattr(jax.lax, "dot_general_ext"):

    def test_a_dot_with_scales_and_sparsity():
        stored, slots, scales = np.float32([[7, 9]]), np.uint8([[1, 0]]), np.float32([[0.5], [4]])

        def product(stored, dense):
            return jax.lax.dot_general_ext(
                stored,
                dense,
                (([1], [0]), ([], [])),
                lhs_sparsity=jax.lax.StructuredSparsity(slots, n=1, m=2, dimension=1),
                rhs_block_scaling=jax.lax.BlockScaling(scales, scales + 1, block_stride=[2], block_steps=[1]),
            )

        assert fw.jit(product)(stored, np.float32([[1], [2], [3], [4]])).tolist() == [[7 * -3 * 4 + 9 * 1.5 * 0.5]]
