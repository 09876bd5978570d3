"""A GPU's queues. A value goes to the device as soon as it is queued, through pinned memory, while kernels run on."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from fusewright.backends.gpu.arrays import DeviceArray, Form
from fusewright.backends.gpu.interface import Gpu, free_dropped, when_dropped
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.program.calls import Call
from fusewright.runtime.arguments import array_type
from fusewright.runtime.feeds import Entry, Feeds


class _Leaves(list[np.ndarray]):
    """An entry's leaves in pinned memory, where the client can inspect them, and their copies on the device."""

    def __init__(self) -> None:
        super().__init__()
        self.copies: list[DeviceArray] = []


class GpuFeeds(Feeds):
    def __init__(self, open_gpu: Callable[[], Gpu]) -> None:
        super().__init__()
        self._open_gpu = open_gpu

    def copy_in(self, shape: Shape, leaves: Sequence[np.ndarray]) -> Entry:
        gpu, held = self._open_gpu(), _Leaves()
        free_dropped()
        for leaf, part in zip(leaves, shape.leaves()):
            pinned, array = _pinned_array(gpu, part)
            array[...] = leaf
            held.append(array)
            copy = DeviceArray.at(Form.of(gpu, array.dtype, array.shape), gpu.feed_in(pinned) if array.size else 0)
            if array.size:
                when_dropped(copy, gpu.free_fed, copy.address)
            held.copies.append(copy)
        return Entry(shape, held, shape.byte_size)


def infeed(feeds: Feeds, call: Call, gpu: Gpu, addresses: Sequence[int]) -> None:
    held = feeds.receive(call).leaves
    assert isinstance(held, _Leaves)
    for address, array, copy in zip(addresses, held, held.copies):
        if array.size and copy.form.gpu is gpu:
            gpu.copy(address, copy.address, array.nbytes)
        elif array.size:
            gpu.upload([(address, array)])


def outfeed(feeds: Feeds, call: Call, gpu: Gpu, addresses: Sequence[int]) -> None:
    leaves = []
    for shape, address in zip(call.operands, addresses):
        pinned, array = _pinned_array(gpu, shape)
        if array.size:
            gpu.feed_out(pinned, address)
        leaves.append(array)
    feeds.send(call, leaves)


def _pinned_array(gpu: Gpu, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    dtype, dims = array_type(shape)
    pinned = gpu.pinned(shape.byte_size) if shape.byte_size else np.empty(0, np.uint8)
    return pinned, pinned.view(dtype).reshape(dims)
