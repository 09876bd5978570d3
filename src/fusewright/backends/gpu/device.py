"""The part of a `Device` and of its `Backend` that is the same for every GPU."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fusewright.backends.device import Device
from fusewright.backends.gpu.arrays import DeviceArray
from fusewright.backends.gpu.feeds import GpuFeeds
from fusewright.backends.gpu.running import Runner

if TYPE_CHECKING:
    from fusewright.backends.gpu.interface import Gpu
    from fusewright.options import Options
    from fusewright.runtime.binary import Binary
    from fusewright.runtime.cache import Cache
    from fusewright.runtime.feeds import Feeds


class GpuDevice(Device):
    def open(self) -> Gpu:
        raise NotImplementedError

    def feeds(self) -> Feeds:
        return GpuFeeds(self.open)

    def put(self, array: Any) -> DeviceArray:
        gpu = self.open()
        is_there = isinstance(array, DeviceArray) and array.form.gpu is gpu
        return array.copy() if is_there else DeviceArray.holding(gpu, np.asarray(array))


class GpuBackend:
    def __init__(self, device: GpuDevice, options: Options) -> None:
        self._device = device
        self._options = options

    def load(self, binary: Binary, feeds: Feeds, cache: Cache | None) -> Runner:
        return Runner(binary, feeds, self._options, self._device.open)
