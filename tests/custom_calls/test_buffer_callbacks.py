import numpy as np
import pytest

import fusewright as fw

jax = pytest.importorskip("jax")
experimental = pytest.importorskip("jax.experimental.buffer_callback")

X = np.float32([1, 2, 3])


def calling(callback, target="cpu", **settings):
    return fw.jit(lambda x: experimental.buffer_callback(callback, jax.typeof(x), **settings)(x), target=target)


@pytest.mark.parametrize("target", ["cpu", "interpreter", "cuda-sim"])
def test_a_callback_fills_the_results_own_buffer(target):
    def double(context, out, x):
        assert context.stage == experimental.ExecutionStage.EXECUTE
        assert (x.shape, x.dtype, x.ndim, x.writeable, out.writeable) == ((3,), np.float32, 1, False, True)
        np.asarray(out)[...] = 2 * np.from_dlpack(x)

    assert calling(double, target)(X).tolist() == [2, 4, 6]


def test_an_aliased_result_starts_as_its_operand():
    def bump(_, out, x):
        np.asarray(out)[0] += np.shares_memory(out, x)

    assert calling(bump, input_output_aliases={0: 0})(X).tolist() == [2, 2, 3] and X[0] == 1


def test_a_buffer_is_only_lent_and_an_exception_stops_the_run():
    kept = []
    with pytest.raises(fw.Error, match="must not return any values"):
        calling(lambda _, out, x: kept.append(x) or 1)(X)
    with pytest.raises(ValueError, match="lent only until its callback returned"):
        np.asarray(kept[0])
