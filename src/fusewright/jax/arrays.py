"""Between JAX's values and NumPy's, with no copy where that is safe."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding

from fusewright.errors import Error
from fusewright.jax import internals
from fusewright.jax.internals import AbstractValue, ArrayImpl
from fusewright.runtime.arguments import ResidentArray, address_of
from fusewright.runtime.sharding import Sharding

LARGE_BYTES = 1 << 15  # copying less takes no longer than arranging not to
_NUMBERS = {bool, int, float}
_SCALARS = {*_NUMBERS, complex, *(np.dtype(code).type for code in "?bBhHiIlLqQefdFD")}
_UNCUT = jax.P()  # type: ignore[no-untyped-call]

# What JAX holds of each large result, by its address: a view, which dies when JAX's last use of the memory ends.
_LENT: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


class Home(NamedTuple):
    """Where results go that are JAX arrays."""

    device: Any
    is_committed: bool
    mesh: Any = None  # of that device alone


class Homes(NamedTuple):
    """Where one result of a program for several devices goes."""

    devices: list[Any]
    cut: Sharding
    sharding: Any  # the same, as JAX has it


def kind_of(leaf: Any) -> Any:
    """All that decides which code a leaf needs, what is done to it on the way in, and where the results go."""
    if type(leaf) is np.ndarray:
        return leaf.shape, leaf.dtype
    if found := scalar_kind(leaf):
        return found
    aval = internals.abstractify(leaf)
    return (aval, *internals.kind(_inner_array(leaf))) if _is_jax(leaf) else aval


def scalar_kind(leaf: Any) -> type | None:
    """Its type, if that says all. JAX may find an int too large."""
    own = type(leaf)
    return own if own in _SCALARS and (own is not int or -(1 << 31) <= leaf < 1 << 31) else None


def home_of(leaves: Sequence[Any]) -> Home | None:
    """Beside the JAX arrays among the leaves, if there are any. One that is committed to its device decides."""
    array = None
    for leaf in leaves:
        if type(leaf) is ArrayImpl:
            array = leaf
        elif type(leaf) is not np.ndarray and _is_jax(leaf):
            array = _inner_array(leaf)
        else:
            continue
        if array.committed:
            break
    return None if array is None else _home(array.sharding, array.committed, internals.current_mesh())


def default_home() -> Home:
    return _home(internals.on_one_device(internals.default_device()), False, internals.current_mesh())


@functools.lru_cache(maxsize=256)
def _home(sharding: Any, is_committed: bool, current_mesh: Any) -> Home:
    for mesh in (current_mesh, getattr(sharding, "mesh", None)):
        if mesh is not None and not mesh.empty and mesh.size == 1:
            return Home(mesh.devices.item(), True, mesh)
    return Home(min(sharding.device_set, key=lambda device: device.id), is_committed)


def are_all_numpy(leaves: Sequence[Any]) -> bool:
    """Python's numbers may be among them."""
    is_on_host = (isinstance(leaf, np.ndarray | np.generic | int | float | complex) for leaf in leaves)
    return all(is_on_host) and any(type(leaf) is np.ndarray for leaf in leaves)


def _is_jax(leaf: Any) -> bool:
    return type(leaf) is ArrayImpl or type(leaf) is jax.Ref or internals.is_key_array(leaf)


def _inner_array(leaf: Any) -> Any:
    if type(leaf) is ArrayImpl:
        return leaf
    array = internals.contents(leaf) if type(leaf) is jax.Ref else leaf
    return internals.key_data(array) if internals.is_key_array(array) else array


def stored_dtype(aval: AbstractValue) -> np.dtype[Any]:
    """The type of the elements that a program has for such a value."""
    if isinstance(aval, internals.ShapedArray):
        if is_key(aval):
            return np.dtype(np.uint32)
        if isinstance(aval.dtype, np.dtype):
            return np.dtype(bool) if aval.dtype == jax.float0 else aval.dtype
    raise Error(f"fusewright.jit cannot take or return a value of type {aval}")


def is_key(aval: AbstractValue) -> bool:
    return bool(jax.numpy.issubdtype(aval.dtype, jax.dtypes.prng_key))


def way_in(leaf: Any, dtype: np.dtype[Any]) -> Callable[[Any], Any]:
    """What `to_program` comes to for leaves of this one's kind."""
    if scalar_kind(leaf):
        return np.asarray if np.asarray(leaf).dtype == dtype else functools.partial(np.asarray, dtype=dtype)
    is_ready = type(leaf) in (np.ndarray, ArrayImpl) and leaf.dtype == dtype
    return np.asarray if is_ready else functools.partial(to_program, dtype=dtype)


def to_program(leaf: Any, dtype: np.dtype[Any]) -> Any:
    """Python's numbers and NumPy's wide types are narrowed, as JAX does it. A view of a JAX array is read-only."""
    if type(leaf) is np.ndarray and leaf.dtype is dtype:
        return leaf
    if type(leaf) in _NUMBERS:
        return np.asarray(leaf).astype(dtype)
    if _is_jax(leaf):
        return np.asarray(_inner_array(leaf))
    if isinstance(leaf, ResidentArray):
        return leaf
    array = np.asarray(leaf)
    if array.dtype.hasobject:
        raise Error(f"{leaf!r} has a shape and a type but no values, so it will do for compile and not for a call")
    return np.zeros(array.shape, dtype) if array.dtype == jax.float0 else array.astype(dtype, copy=False)


def to_jax(array: Any, aval: AbstractValue, home: Home | Homes) -> Any:
    """Nothing else may refer to the array, since JAX may take its memory."""
    if isinstance(home, Homes):
        stored = internals.ShapedArray(array.shape, array.dtype, weak_type=aval.weak_type)
        shards = list(map(np.asarray, home.cut.split(np.asarray(array))))
        made = internals.put_on_devices(
            internals.with_sharding(stored, home.sharding), home.sharding, shards, home.devices, True
        )
    else:
        made = maker(array.shape, array.dtype, aval, home)(array)
    return made if aval.dtype == array.dtype else internals.wrap_key_data(made, aval)


@functools.lru_cache(maxsize=4096)
def maker(shape: tuple[int, ...], dtype: np.dtype[Any], aval: AbstractValue, home: Home) -> Callable[[Any], Any]:
    """From such a result to JAX's array. For keys, or a rank's shard, the shape is not `aval`'s."""
    stored = internals.ShapedArray(shape, dtype, weak_type=aval.weak_type)
    if home.mesh is None:
        sharding = internals.on_one_device(home.device)
    else:
        is_explicit = aval.sharding.mesh == home.mesh.abstract_mesh and home.mesh.explicit_axes
        sharding = NamedSharding(home.mesh, aval.sharding.spec if is_explicit else _UNCUT)
        stored = internals.with_sharding(stored, sharding)
    devices, is_committed, is_large = [home.device], home.is_committed, math.prod(shape) * dtype.itemsize >= LARGE_BYTES

    def make(array: Any) -> Any:
        if type(array) is not np.ndarray:
            array = np.asarray(array)
        if is_large and array.flags.owndata:
            array = _LENT[address_of(array)] = array.view()
        return internals.put_on_devices(stored, sharding, [array], devices, is_committed)

    return make


def surrender(leaves: Sequence[Any], arrays: list[Any], donated: Sequence[int]) -> None:
    """Delete the donated leaves that are JAX's, and leave writable in `arrays` only what nothing else can read.

    A program overwrites a copy of what is read-only. JAX's memory is written only where it was a result of ours, and
    JAX has let go of it: a view, another array or a computation in flight may still be reading it. A NumPy array is
    never written, even one of our results, since the snapshot that `jax.device_get` takes of it is that very array.
    """
    lent = {}
    for n in donated:
        if _is_jax(leaves[n]):
            if found := _loan(arrays[n]):
                arrays[n], lent[n] = found
            _inner_array(leaves[n]).delete()
        elif type(arrays[n]) is np.ndarray:
            arrays[n] = _read_only(arrays[n])
    if lent:
        internals.drop_released_arrays()
    for n, view in lent.items():
        if view() is not None:
            arrays[n] = _read_only(arrays[n])


def _loan(array: np.ndarray) -> tuple[np.ndarray, weakref.ref[np.ndarray]] | None:
    """The owner of the array's memory, and the view of it that JAX was given."""
    view = _LENT.get(address_of(array)) if array.nbytes >= LARGE_BYTES else None
    if view is None or (view.shape, view.strides, view.dtype) != (array.shape, array.strides, array.dtype):
        return None
    assert isinstance(view.base, np.ndarray)
    return view.base, weakref.ref(view)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
