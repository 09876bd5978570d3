"""Arrays that stay on a GPU between calls."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any

import numpy as np

from fusewright.backends.gpu import dlpack
from fusewright.backends.gpu.interface import Gpu, Shelf, free_dropped, when_dropped
from fusewright.ir.graph.dtypes import BY_NUMPY
from fusewright.runtime.arguments import ResidentArray, address_of

# An atomic takes a whole word, and a compiler may widen an aligned load to a whole vector.
GRANULE = 16

_NOTHING: Callable[..., Any] = int  # built in, and gives 0 or the address that it is given
_NO_MEMORY = Shelf(_NOTHING, _NOTHING)
_FORMS: weakref.WeakValueDictionary[tuple[Any, ...], Form] = weakref.WeakValueDictionary()
_CHANGING = threading.RLock()


class Form:
    """All that an array is but its address. Each exists once, so a call checks an argument by one comparison."""

    __slots__ = ("__weakref__", "dtype", "give_back", "gpu", "nbytes", "padded_bytes", "shape", "take")

    def __init__(self, gpu: Gpu, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        self.gpu, self.dtype, self.shape = gpu, BY_NUMPY[dtype].numpy, shape
        self.nbytes = math.prod(shape) * dtype.itemsize
        self.padded_bytes = self.nbytes + -self.nbytes % GRANULE
        self.take, self.give_back = gpu.shelf(self.padded_bytes) if self.nbytes else _NO_MEMORY

    @staticmethod
    def of(gpu: Gpu, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Form:
        with _CHANGING:
            return _FORMS.get(key := (gpu, dtype, shape)) or _FORMS.setdefault(key, Form(*key))


class DeviceArray(ResidentArray):
    """A row-major array in a GPU's memory. `numpy.asarray` copies it to the host."""

    # Each has a `__del__` of its own, made of built-ins, which shelves its memory. One written in Python would take
    # longer than all the rest of an array's life, and would swallow any Ctrl-C that came while it ran.
    __slots__ = ("__del__", "__weakref__", "address", "base", "form", "is_read_only")
    __del__: Callable[[], object]
    address: int
    base: DeviceArray | None  # the owner of its memory, if that is another array
    form: Form

    @staticmethod
    def holding(gpu: Gpu, array: np.ndarray) -> DeviceArray:
        (made,) = new_arrays([Form.of(gpu, array.dtype, array.shape)])
        if array.size:
            gpu.upload([(made.address, np.require(array, requirements="C"))])
        return made

    @staticmethod
    def at(form: Form, address: int, base: DeviceArray | None = None) -> DeviceArray:
        """Over memory that is not its own to free."""
        array = DeviceArray()
        array.form, array.address, array.base, array.is_read_only, array.__del__ = form, address, base, False, _NOTHING
        return array

    @staticmethod
    def borrowing(gpu: Gpu, described: np.ndarray, may_copy: bool = True) -> DeviceArray:
        """Another library's array, where it lies. `described` has its address on the GPU, and keeps it alive."""
        form, address = Form.of(gpu, described.dtype, described.shape), address_of(described)
        if not described.size:
            return DeviceArray.at(form, 0)
        is_aligned = not address % GRANULE
        if not (may_copy or (described.flags.c_contiguous and is_aligned)):
            raise BufferError(f"an array on {gpu.name} needs a copy unless it is row-major and aligned to 16 bytes")
        gpu.wait_for_others()
        if not described.flags.c_contiguous:
            return DeviceArray.holding(gpu, _fetch_strided(gpu, described))
        array = DeviceArray.at(form, address)
        array.is_read_only = True
        when_dropped(array, lambda _: gpu.wait_for_others(), described)
        return array if is_aligned else array.copy()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.form.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.form.shape

    @property
    def nbytes(self) -> int:
        return self.form.nbytes

    def block_until_ready(self) -> DeviceArray:
        """Wait for the work that computes it, and raise any error that this ran into."""
        self.form.gpu.synchronize()
        return self

    def copy(self) -> DeviceArray:
        (made,) = new_arrays([self.form])
        if self.nbytes:
            self.form.gpu.copy(made.address, self.address, self.nbytes)
        return made

    def __copy__(self) -> DeviceArray:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> DeviceArray:
        return self.copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError(f"an array on {self.form.gpu.name} cannot reach the host without a copy")
        array = np.empty(self.shape, self.dtype)
        if array.size:
            self.form.gpu.download([(self.address, array)])
        return array if dtype is None else array.astype(dtype)

    def export(self) -> int:
        """The pointer that other libraries know the memory by, once all that writes it has finished."""
        gpu, owner = self.form.gpu, self.base or self
        pointer = gpu.export(self.address, self.nbytes)
        gpu.synchronize()
        with _CHANGING:
            shelve, owner.__del__ = owner.__del__, _NOTHING
        if shelve is not _NOTHING:
            when_dropped(owner, _after_others, gpu, shelve)
        return pointer

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """There is no stream to wait for, since this waits itself."""
        try:
            data = self.export(), False
        except BufferError as error:  # libraries look for the attribute
            raise AttributeError(error) from None
        layout = {"shape": self.shape, "typestr": self.dtype.str, "strides": None}
        return {"version": 3, "data": data, "stream": None, **layout}

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.form.gpu.dlpack_device

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        device = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != device:
            if tuple(dl_device) != dlpack.HOST or copy is False:
                raise BufferError(f"an array on {self.form.gpu.name} cannot be exported to device {dl_device}")
            return dlpack.capsule_of(np.asarray(self), dlpack.HOST, max_version)
        source = self.copy() if copy else self
        return dlpack.capsule_of(dlpack.describe(source, source.export(), self.dtype, self.shape), device, max_version)

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on {self.form.gpu.name}>"


def new_arrays(forms: Iterable[Form]) -> list[DeviceArray]:
    """With nothing written to them. This loop is most of what a call with many results costs the host."""
    free_dropped()
    arrays = []
    for form in forms:
        array = DeviceArray()
        try:
            array.address = address = form.take()
        except IndexError:
            array.address = address = form.gpu.allocate(form.padded_bytes)
        array.__del__ = MethodType(form.give_back, address)
        array.form, array.base, array.is_read_only = form, None, False
        arrays.append(array)
    return arrays


def _after_others(gpu: Gpu, shelve: Callable[[], object]) -> None:
    """Another library may still have work on a stream of its own."""
    gpu.wait_for_others()
    shelve()


def _fetch_strided(gpu: Gpu, described: np.ndarray) -> np.ndarray:
    low, high = np.lib.array_utils.byte_bounds(described)
    gpu.download([(low, memory := np.empty(high - low, np.uint8))])
    return np.ndarray(described.shape, described.dtype, memory, address_of(described) - low, described.strides)
