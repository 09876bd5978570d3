"""The large arrays that a function captures are laid out once, and kept once."""

import gc
import re

import numpy as np
import pytest

import fusewright as fw

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax


def small_integers(*shape):
    """Their sums are exact in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


def convolve(x, kernel):
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "OIHW", "NHWC"))


def held(compiled):
    return [each for each in compiled._constants if each is not None]


CASES = {
    "dense": (lambda x, w: x @ w, (16, 512), (512, 512)),
    "transposed, with a remainder": (lambda x, w: x @ w.T, (70, 300), (1031, 300)),
    "convolution": (convolve, (1, 6, 5, 128), (256, 128, 3, 3)),
    "loop": (lambda x, w: lax.fori_loop(0, 11, lambda _, x: x @ w % 3, x), (60, 512), (512, 512)),
}


@pytest.mark.parametrize("kind", [np.asarray, jnp.asarray])
@pytest.mark.parametrize("name", CASES)
def test_no_call_packs_them(name, kind):
    function, *shapes = CASES[name]
    x, w = (small_integers(*shape) for shape in shapes)
    weights = kind(w)
    for is_again in (False, True):
        compiled = fw.jit(lambda x: function(x, weights)).compile(x)
        np.testing.assert_array_equal(compiled(x), function(x, w))
        assert compiled.was_cached or not is_again
    (packed,) = held(compiled)
    assert packed.shape != w.shape and packed.nbytes < 1.1 * w.nbytes
    assert compiled.explain().temporary_bytes < w.nbytes / 2
    assert not re.search(r"local \w+: f32\[\d{5,}\]", compiled.emit("loops"))


def test_an_array_with_two_readers_stays_as_it_is():
    x, w = small_integers(16, 512), jnp.asarray(small_integers(512, 512))
    compiled = fw.jit(lambda x: x @ w + x @ w.T).compile(x)
    np.testing.assert_array_equal(compiled(x), x @ (w + w.T))
    assert np.shares_memory(*held(compiled), np.asarray(w))


def test_programs_share_a_copy_only_while_the_array_is_unchanged():
    w = small_integers(512, 512)
    before, function = w.copy(), fw.jit(lambda x: x @ w)
    few, more, most = (np.eye(rows, 512, dtype=np.float32) for rows in (8, 16, 24))
    assert held(function.compile(few))[0] is held(function.compile(more))[0]
    w[1, 1] += 1
    np.testing.assert_array_equal(function(most), w[:24])
    np.testing.assert_array_equal(function(few), before[:8])


def test_the_copy_goes_with_the_function():
    from fusewright.jax import weights

    w = small_integers(513, 512)
    function = fw.jit(lambda x: x @ w)
    function(small_integers(8, 513))
    assert any(513 in copy.shape for copy in weights._copies.values())
    del function
    gc.collect()
    assert not any(513 in copy.shape for copy in weights._copies.values())


def test_unused_and_donated_arguments_keep_their_places():
    w, unused = small_integers(512, 512), small_integers(600, 512)

    def step(ignored, state):
        jnp.sin(unused)
        return state @ w

    x = small_integers(16, 512)
    np.testing.assert_array_equal(fw.jit(step, donate_argnums=1)(jnp.ones(3), jnp.array(x)), x @ w)
