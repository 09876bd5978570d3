"""Attention as JAX spells it, and its gradient, a block of rows at a time."""

import numpy as np
import pytest
from backends.gpu.targets import CUDA, VULKAN, available
from programs import arguments, checked

import fusewright as fw
from fusewright.passes.cost import attention as cost

jax = pytest.importorskip("jax")
jnp = jax.numpy
attend = jax.nn.dot_product_attention

MIB = 1 << 20


def weights(q, k):
    return jax.nn.softmax(jnp.einsum("bthd,bshd->bhts", q, k))


def weighted(p, v):
    return jnp.einsum("bhts,bshd->bthd", p, v)


def causal(q, k, v, _):
    return attend(q, k, v, is_causal=True)


def two_layers(q, k, v, bias):
    for _ in range(2):
        q += causal(q, k * q, v, bias)
        q -= q.mean((2, 3), keepdims=True)
    return q


def with_dropout(q, k, v, _):
    p = weights(q, k)
    return weighted(jnp.where(jax.random.bernoulli(jax.random.key(0), 0.8, p.shape), p, 0), v)


# Each takes a bias too, of shape [1, heads, length, length].
KINDS = {
    "plain": lambda q, k, v, _: weighted(weights(q, k), v),
    "causal": causal,
    "masked": lambda q, k, v, bias: attend(q, k, v, mask=bias > -1),
    "biased": lambda q, k, v, bias: attend(q, k, v, bias),
    "grouped": lambda q, k, v, bias: causal(q, k[:, :, :2], v[:, :, :2], bias),
    "two layers": two_layers,
    "dropout": with_dropout,
}


def lowered(function, shape, gradients=(), dtype="float32"):
    def loss(*args):
        return jnp.sin(function(*args).astype("float32")).sum()

    x, bias = (jax.ShapeDtypeStruct(dims, dtype) for dims in (shape, (1, shape[2], shape[1], shape[1])))
    whole = jax.value_and_grad(loss, gradients) if gradients else function
    return jax.jit(whole, keep_unused=True).lower(x, x, x, bias).as_text()


def loops(executable):
    return executable.emit("hlo").count(" while(")


@pytest.fixture
def compare(monkeypatch):
    """With the interpreter, in blocks of so many elements."""

    def run(text, elements, **options):
        monkeypatch.setattr(cost, "is_large", lambda *_: True)
        monkeypatch.setattr(cost, "budget", lambda *_: cost.Budget(elements, 1))
        return checked(text, *arguments(text), tolerance=2e-5, cache=False, without=["cut-batches"], **options)

    return run


@pytest.mark.parametrize("gradients", [(), (0, 1, 2)], ids=["forward", "backward"])
@pytest.mark.parametrize(("target", "kind"), [("cuda", "causal"), ("vulkan", "masked"), ("cpu", "causal")])
def test_no_array_of_scores_is_kept(target, kind, gradients):
    """The scores take 512 MiB, and the queries 16."""
    options = {"threads": 2, "arch": "haswell"} if target == "cpu" else {}
    report = fw.compile(lowered(KINDS[kind], (4, 2048, 8, 64), gradients), target=target, **options).explain()
    assert report.temporary_bytes <= (96 if gradients else 48) * MIB


@pytest.mark.parametrize("kind", ["masked", "biased", "grouped", "two layers", "dropout"])
def test_gradients_have_the_same_values(compare, kind):
    executable = compare(lowered(KINDS[kind], (2, 12, 4, 3), (0, 1, 2, 3)), 4 * 12)
    assert loops(executable) >= (3 if kind == "two layers" else 1)
    assert not any(
        each.type.startswith("f32") and each.bytes >= 2 * 4 * 12 * 12 * 4
        for each in executable.explain().memory.temporaries
    )


@pytest.mark.parametrize("elements", [5 * 13, 3 * 13 * 13], ids=["rows", "heads"])
def test_the_last_block_may_be_smaller(compare, elements):
    assert loops(compare(lowered(causal, (5, 13, 5, 2), (0, 1, 2)), elements))


@pytest.mark.parametrize("target", CUDA + VULKAN)
def test_gpus_have_the_same_values(compare, target):
    text = lowered(causal, (1, 16, 2, 4), (0, 1, 2))
    assert loops(compare(text, 8 * 16, target=available(target))) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v, _: (weighted(weights(q, k), v), weights(q, k)),
        lambda q, k, v, _: weighted(jnp.sort(weights(q, k)), v),
        lambda q, k, v, _: weighted(jnp.tanh(jnp.einsum("bthd,bshd->bhts", q, k)), v),
    ],
    ids=["returned", "sorted", "no softmax"],
)
def test_scores_that_are_needed_whole_or_meet_no_softmax_stay(compare, function):
    assert loops(compare(lowered(function, (2, 12, 4, 3)), 4 * 12)) == 0


def test_what_needs_every_block_waits_for_another_loop(compare):
    def balanced(q, k, v, _):
        p = weights(q, k)
        return weighted(p / p.sum(2, keepdims=True), v)

    assert loops(compare(lowered(balanced, (2, 12, 4, 3)), 4 * 12)) == 2


def test_a_later_loop_reads_what_an_earlier_one_stored(compare):
    def twice(q, k, v, bias):
        return KINDS["plain"](KINDS["plain"](q, k, v, bias), k, v, bias)

    assert compare(lowered(twice, (2, 12, 4, 3)), 4 * 12).emit("hlo").count(" dot(") == 4


def test_a_dot_may_read_two_sets_of_scores(compare):
    def chained(q, k, v, _):
        return jnp.einsum("bhts,bhus->bhtu", weights(q, k), weights(v[:, :5], k))

    assert loops(compare(lowered(chained, (2, 12, 4, 3)), 4 * 12)) == 1


def test_effects_keep_their_order(compare):
    def noisy(q, k, v, bias):
        first = causal(q, k, v, bias)
        jax.debug.callback(lambda x: seen.append(x), first.sum(), ordered=True)
        jax.debug.callback(lambda x: seen.append(x), 7.0, ordered=True)
        return first

    seen, x = [], np.ones((2, 12, 4, 3), np.float32)
    compare(lowered(causal, x.shape), 4 * 12)
    fw.jit(noisy, cache=False)(x, x, x, 0)
    jax.effects_barrier()
    np.testing.assert_allclose(seen, [x.size, 7], rtol=1e-5)


@pytest.mark.parametrize(
    ("target", "shape"), [("cuda", (2, 256, 8, 64)), ("cuda", (256, 128, 8, 64)), ("cpu", (16, 256, 8, 64))]
)
def test_few_scores_and_short_rows_are_not_worth_a_loop(target, shape):
    assert loops(fw.compile(lowered(causal, shape, (0, 1, 2)), target=target)) == 0


@pytest.mark.parametrize(("rows", "is_streamed"), [(176, False), (8000, True)])
def test_a_product_is_computed_twice_only_if_it_would_leave_the_caches(rows, is_streamed):
    def centred(q, k):
        scores = q @ k.T
        return jnp.tanh(scores - scores.sum(1, keepdims=True)) @ k

    shapes = (jax.ShapeDtypeStruct((count, 64), "float32") for count in (rows, 2400))
    assert bool(loops(fw.compile(jax.jit(centred).lower(*shapes).as_text(), arch="haswell"))) == is_streamed
