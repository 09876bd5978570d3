import re

import ml_dtypes
import numpy as np
import pytest

from fusewright.errors import Error
from fusewright.frontend.hlo.parser import parse_module
from fusewright.frontend.source import read_source
from fusewright.runtime.arguments import Signature

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def signature(shape):
    return Signature(parse_module(read_source(f"x = {shape} parameter(0)")).entry)


class ViaDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class ViaEither(ViaDLPack):
    def __init__(self, array):
        super().__init__(array)
        self.__array__ = array.__array__


@pytest.mark.parametrize("value", [X, np.broadcast_to(X, X.shape), ViaDLPack(X), ViaEither(X)])
def test_memory_that_fits_is_not_copied(value):
    (leaf,) = signature("f32[2,3]{0,1}").flatten([value])
    assert np.shares_memory(leaf, X)


@pytest.mark.parametrize(
    "value",
    [
        np.asfortranarray(X),
        X.repeat(2, 1)[:, ::2],
        X.astype(X.dtype.newbyteorder()),
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3),
    ],
)
def test_other_memory_is_made_to_fit(value):
    (leaf,) = signature("f32[2,3]").flatten([value])
    assert leaf.flags.aligned and leaf.flags.c_contiguous and leaf.tobytes() == X.tobytes()


def test_a_type_that_dlpack_lacks_comes_through_array():
    assert signature("bf16[2,3]").flatten([ViaEither(X.astype(ml_dtypes.bfloat16))])[0].tolist() == X.tolist()


@pytest.mark.parametrize(
    ("shape", "good", "bad"),
    [
        ("s8[]", -128, 128),
        ("u64[]", 2**64 - 1, -1),
        ("s4[]", 7, 8),
        ("s32[]", 2, 2.0),
        ("s32[]", 1, True),
        ("pred[]", True, 1),
        ("f16[]", float("inf"), 1e5),
        ("f32[]", 3, 10**400),
        ("f32[]", np.float32(1), np.float64(1)),
        ("f64[]", 0.5, 1j),
        ("c64[]", 1j, "1j"),
    ],
    ids=lambda value: str(value)[:10],
)
def test_scalars_that_the_type_can_hold(shape, good, bad):
    (leaf,) = signature(shape).flatten([good])
    assert type(leaf) is np.ndarray and leaf.shape == () and leaf.item() == good
    with pytest.raises(Error, match=re.escape(f"parameter 0 ('x') must be {shape}, but got")):
        signature(shape).flatten([bad])


@pytest.mark.parametrize(
    ("shape", "args", "cause"),
    [
        ("f32[2,3]", [], "takes 1 argument (x: f32[2,3]), but got 0: parameter 0 ('x'), f32[2,3], is missing"),
        ("f32[2,3]", [X, X], "but got 2"),
        ("f32[2,3]", [X.T], "must be f32[2,3], but got f32[3,2]"),
        ("f32[2,3]", [X.astype(float)], "got f64[2,3]; its dtype is float64, and must be float32"),
        ("f32[2]", [[1.0, 2.0]], "got a list of length 2"),
        ("f32[1]", [1.0], "got the Python float 1.0"),
        ("(f32[2,3])", [X], "must be a tuple (f32[2,3]), but got f32[2,3]"),
        ("(pred[], (s8[]))", [(True, (None,))], "parameter 0 ('x')[1][0] must be s8[], but got None"),
        ("token[]", [0], "must be None"),
        ("bf16[2,3]", [ViaDLPack(X.astype(ml_dtypes.bfloat16))], "cannot be read as an array"),
    ],
)
def test_errors_say_what_was_expected_and_what_came(shape, args, cause):
    with pytest.raises(Error, match=re.escape(cause)):
        signature(shape).flatten(args)


def test_tuples_and_tokens_go_in_and_come_out():
    nested = signature("((), (token[], s8[]), pred[])")
    leaves = nested.flatten([((), [None, 3], True)])
    assert [leaf.size for leaf in leaves] == [0, 1, 1]
    assert nested.unflatten(leaves) == ((), (None, 3), True)
