"""A call's shapes and attributes, as the structures that a handler reads."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from ctypes import c_int, c_int64, c_void_p
from typing import Any

import numpy as np

from fusewright.backends.cpu.ffi import abi
from fusewright.ir.graph.dtypes import BY_NUMPY
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.program.calls import Call
from fusewright.runtime.arguments import address_of
from fusewright.runtime.custom_calls import attributes_of


class Frame:
    """`frame` and `buffers` are good for as long as this object lives. The buffers have no data."""

    def __init__(self, call: Call, api: int) -> None:
        self._call = call
        self._kept: list[object] = []
        shapes = [*call.operands, *call.results]
        self.buffers = (abi.Buffer * len(shapes))(*map(self._buffer, shapes))
        listed = [ctypes.addressof(buffer) for buffer in self.buffers]
        count = len(call.operands)
        self.frame = abi.CallFrame(
            struct_size=abi.CALL_FRAME_SIZE,
            api=api,
            args=abi.Args(
                size=count, types=self._list(c_int, [abi.BUFFER] * count), args=self._list(c_void_p, listed[:count])
            ),
            rets=abi.Rets(
                size=len(call.results),
                types=self._list(c_int, [abi.BUFFER] * len(call.results)),
                rets=self._list(c_void_p, listed[count:]),
            ),
            attrs=self._dictionary(attributes_of(call, typed=True)),
        )

    def _list(self, ctype: Any, items: list[int]) -> Any:
        self._kept.append(made := (ctype * len(items))(*items))
        return made

    def _address(self, value: Any) -> int:
        self._kept.append(value)
        return address_of(value) if isinstance(value, np.ndarray) else ctypes.addressof(value)

    def _buffer(self, shape: Shape) -> Any:
        dims = self._list(c_int64, list(shape.dims))
        return abi.Buffer(dtype=self._data_type(shape.dtype.name), rank=shape.rank, dims=dims)

    def _data_type(self, name: str) -> int:
        if name not in abi.DATA_TYPES:
            raise self._call.error(f"would give its handler {name}, which is not supported: convert it to a wider type")
        return abi.DATA_TYPES[name]

    def _dictionary(self, attributes: Mapping[str, Any]) -> Any:
        """Handlers find an attribute by its place among the sorted names."""
        names = sorted(attributes, key=_bytes_of)
        values = [self._attribute(name, attributes[name]) for name in names]
        return abi.Attrs(
            size=len(names),
            types=self._list(c_int, [kind for kind, _ in values]),
            names=self._list(c_void_p, [self._address(_span(name)) for name in names]),
            attrs=self._list(c_void_p, [self._address(value) for _, value in values]),
        )

    def _attribute(self, name: str, value: Any) -> tuple[int, Any]:
        if isinstance(value, dict):
            return abi.DICTIONARY, self._dictionary(value)
        if isinstance(value, str):
            return abi.STRING, _span(value)
        if isinstance(value, list):
            raise self._call.error(f"has the list '{name}' among its attributes, and a handler takes only arrays")
        data_type, data = self._data_type(BY_NUMPY[value.dtype].name), self._address(np.array(value, order="C"))
        if isinstance(value, np.ndarray):
            return abi.ARRAY, abi.Array(data_type, value.size, data)
        return abi.SCALAR, abi.Scalar(data_type, data)


def _bytes_of(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _span(text: str) -> Any:
    data = _bytes_of(text)
    return abi.ByteSpan(data, len(data))
