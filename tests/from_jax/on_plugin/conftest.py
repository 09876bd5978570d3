"""Checks that need a process whose JAX_PLATFORMS is fusewright. `test_plugin.py` and `.ci/plugin` name the files."""

import pytest


@pytest.fixture(scope="session")
def xla():
    """XLA's CPU devices, which JAX itself does not start when we stand in for them."""
    from jax._src import xla_bridge

    return xla_bridge.make_cpu_client().devices()


@pytest.fixture
def agree(xla):
    """Run a function on both platforms, and compare all that it returns."""
    import jax
    import numpy as np

    def plain(leaf):
        if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
        return np.asarray(leaf)

    def on(chosen, function):
        with jax.default_device(chosen):
            leaves = jax.tree.leaves(function())
        arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
        assert {device for array in arrays for device in array.devices()} == {chosen}
        return list(map(plain, leaves))

    def compare(function, tolerance=1e-5):
        for ours, theirs in zip(on(jax.devices()[0], function), on(xla[0], function), strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            if ours.dtype.kind in "fc":
                np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
            else:
                np.testing.assert_array_equal(ours.astype(np.float64), theirs.astype(np.float64))

    return compare
