"""A product of which only a diagonal, some rows or a few elements are read."""

import math

import numpy as np
import pytest
from programs import checked

import fusewright as fw

jax = pytest.importorskip("jax")
jnp = jax.numpy

ROWS, COLUMNS = np.array([[3, 0, 70], [-1, 500, 3]]), np.array([[9, 9, 1], [0, -2, 44]])


def compiled(function, *shapes, dtype="f4", **options):
    text = jax.jit(function).lower(*(jax.ShapeDtypeStruct(dims, dtype) for dims in shapes)).as_text()
    return checked(text, **options)


def largest(opcode, executable):
    """The most elements of such an op's result, or for a reduce of its operand."""
    ops = [op for part in fw.parse(executable.emit("hlo")).computations() for op in part.instructions]
    return max((op.operands[0] if opcode == "reduce" else op).shape.size for op in ops if op.opcode == opcode)


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize(
    ("read", "count"),
    [
        (lambda c: jnp.trace(c, axis1=-2, axis2=-1), 72),
        (lambda c: jnp.diagonal(c, 3, -1, -2), 69),
        (lambda c: jnp.diagonal(abs(c - 1) * c, axis1=-2, axis2=-1), 72),
        (lambda c: c[..., ROWS, COLUMNS], 6),
        (lambda c: c[..., ROWS, :], 6 * 80),
        (lambda c: c[..., COLUMNS], 6 * 72),
        (lambda c: c[..., np.arange(37) * 7 % 72, :], 72 * 80),
        (lambda c: (c[..., ROWS, COLUMNS], c.max()), 72 * 80),
        (lambda c: c[..., np.arange(181) % 72, np.arange(181) % 80], 72 * 80),
    ],
)
def test_only_what_is_picked_is_multiplied_if_that_is_little(target, batch, read, count):
    shapes = (*batch, 72, 5), (*batch, 5, 80)
    executable = compiled(lambda a, b: read(a @ b), *shapes, target=target, without=["call-libraries"])
    assert largest("dot", executable) == count * math.prod(batch)


@pytest.mark.parametrize("dtype", ["bfloat16", "int8", "complex64"])
def test_other_types_and_orders_of_axes(dtype):
    def function(a, b):
        product = jnp.einsum("kbix,jkb->bixj", a, b)
        return product[:, ROWS, :, COLUMNS]

    assert largest("dot", compiled(function, (3, 2, 72, 4), (80, 3, 2), dtype=dtype)) == 6 * 2 * 4


@pytest.mark.parametrize(
    ("function", "dims", "terms"),
    [
        (jnp.trace, (40, 50), 40),
        (jnp.trace, (50, 40), 40),
        (lambda x: jnp.trace(x, axis1=2, axis2=0), (32, 3, 32), 96),
        (lambda x: jnp.einsum("iji->ji", x), (32, 3, 32), 96),
        (jnp.trace, (31, 31), 31 * 31),
        (lambda x: jnp.trace(x, 1), (40, 40), 1600),
        (lambda x: jnp.where(jnp.eye(40, dtype=bool), x, 1).sum(), (40, 40), 1600),
        (lambda x: jnp.where(jnp.eye(40, dtype=bool), x, 0).max(), (40, 40), 1600),
        (lambda x: jnp.where(jnp.eye(50, 40, dtype=bool), x, 0).sum(1), (50, 40), 2000),
    ],
)
def test_a_trace_reads_only_a_long_diagonal(function, dims, terms):
    assert largest("reduce", compiled(function, dims)) == terms
