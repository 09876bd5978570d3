"""Executables for a device with memory of its own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fusewright.api.executable import Native
from fusewright.frontend.given import Given
from fusewright.options import Options
from fusewright.runtime.arguments import ResidentArray
from fusewright.runtime.feeds import Feeds

if TYPE_CHECKING:
    from fusewright.backends.device import Backend
    from fusewright.backends.gpu.running import Runner


class Offloaded(Native):
    """No argument on the host is ever written, donated or not."""

    _call: Runner

    def __init__(self, given: Given, options: Options, feeds: Feeds, backend: Backend) -> None:
        super().__init__(given, options, feeds, backend)
        self.place = options.target, options.device or 0
        if self._signature.takes_arrays:
            self._quick = self._call.run_if_ready  # which looks after donation itself

    def __call__(self, *args: Any) -> Any:
        if args and (results := self._quick(*args)) is not NotImplemented:
            return results if self._is_flat else self._signature.unflatten(results)
        leaves = self._leaves(args)
        results = self._call(*leaves)
        stays = any(isinstance(leaf, ResidentArray) for leaf in leaves)
        return self._signature.unflatten(results if stays else self._call.fetch(results))

    def call_on_device(self, *args: Any) -> Any:
        """Its results stay on the device, wherever the arguments are."""
        if (results := self._quick(*args)) is not NotImplemented:
            return results if self._is_flat else self._signature.unflatten(results)
        return self._signature.unflatten(self._call(*self._leaves(args)))

    def _leaves(self, args: tuple[Any, ...]) -> list[Any]:
        return self._signature.flatten(args, self._call.resident)
