"""A device and its queues."""

from __future__ import annotations

import dataclasses
import numbers
from pathlib import Path
from typing import Any, Self

from fusewright.api.custom_calls import find_in_jax
from fusewright.api.executable import Executable
from fusewright.api.ranks import compile_together, team_of
from fusewright.api.targets import build, check_target, find_device
from fusewright.errors import Error, suggestion
from fusewright.frontend.given import Given
from fusewright.ir.graph.modules import Module
from fusewright.options import Options
from fusewright.runtime.arguments import nest, shape_and_leaves
from fusewright.runtime.custom_calls import search_also
from fusewright.runtime.feeds import Entry, Timeout

_OPTIONS = [field.name for field in dataclasses.fields(Options)]
_DEFAULTS: dict[str, Client] = {}

search_also(find_in_jax)


class Client:
    """Compiles programs for one target, and has the infeed and outfeed queues that they all share."""

    def __init__(self, target: str = "cpu", *, device: int | None = None) -> None:
        self._target = target
        self._device = find_device(target, Options(target, device=device).device)
        self._feeds = self._device.feeds()

    @staticmethod
    def default(target: str = "cpu") -> Client:
        """The client that `fusewright.compile` uses. Once it is closed, a new one takes its place."""
        check_target(target)
        return _DEFAULTS.get(target) or _DEFAULTS.setdefault(target, Client(target))

    def compile(self, source: str | Path | bytes | Module, **options: Any) -> Executable:
        """Like `fusewright.compile`, for this client's target and queues."""
        return self._compile(source, options)

    def _compile(
        self, source: str | Path | bytes | Module, options: dict[str, Any], fixed: tuple[int, ...] = ()
    ) -> Executable:
        if team := team_of(comm := options.pop("comm", None)):
            return compile_together(
                team,
                source,
                lambda: self._choose(options),
                lambda given, chosen, peers: build(given, chosen, self._feeds.among(peers)),
            )
        chosen = self._choose(options)
        given, feeds = Given(source, None if comm is None else 1, fixed), self._feeds
        if (template := given.template) and template.needs_sizes:
            from fusewright.api.symbolic import Symbolic

            return Symbolic(given, template, chosen, lambda version: build(version, chosen, feeds))
        return build(given, chosen, feeds)

    def _choose(self, options: dict[str, Any]) -> Options:
        if self._feeds.infeed.is_closed:
            raise Error("the client is closed")
        for name in options:
            if name not in _OPTIONS:
                raise Error(f"unknown option {name!r}{suggestion(name, [*_OPTIONS, 'comm'])}")
        if options.setdefault("target", self._target) != self._target:
            raise Error(f"this client's target is {self._target!r}, not {options['target']!r}")
        if options.get("device") is None:
            options["device"] = self._device.number or None
        return Options(**options)

    def put(self, value: Any) -> Any:
        """A copy on the device of an array, or of nested tuples of arrays. Results stay there when arguments do."""
        shape, leaves = shape_and_leaves(value, "the value to put")
        plain = (leaf.astype(leaf.dtype.newbyteorder("="), copy=False) for leaf in leaves)
        return nest(shape, map(self._device.put, plain), token=None)

    def transfer_to_infeed(self, value: Any, *, timeout: float | None = None) -> None:
        """Queue a copy of an array, or of nested tuples of arrays. This waits while the queue is full."""
        _check_timeout(timeout)
        self._feeds.infeed.put(self._feeds.copy_in(*shape_and_leaves(value, "the value to infeed")), timeout)

    def transfer_from_outfeed(self, *, timeout: float | None = None) -> Any:
        """The oldest value that a program has sent. This waits while there is none."""
        _check_timeout(timeout)
        return _value(self._feeds.outfeed.take(timeout))

    def peek_infeed(self) -> Any:
        """A copy of the value that the next infeed would get, or None if the queue is empty."""
        entry = self._feeds.infeed.copy_of_first()
        return _value(entry) if entry else None

    def drop_infeed(self) -> Any:
        """Remove, and return, the value that the next infeed would get."""
        try:
            return _value(self._feeds.infeed.take(timeout=0))
        except Timeout:
            raise Error("the infeed queue is empty, so there is nothing to drop") from None

    def close(self) -> None:
        """End each wait on the queues with an error. What was sent by outfeed can still be read."""
        if _DEFAULTS.get(self._target) is self:
            _DEFAULTS.pop(self._target, None)
        self._feeds.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<client for {self._target}>"


def _value(entry: Entry) -> Any:
    return nest(entry.shape, iter(entry.leaves), token=None)


def _check_timeout(timeout: Any) -> None:
    if timeout is not None and not (isinstance(timeout, numbers.Real) and float(timeout) >= 0):
        raise Error(f"timeout must be None or a number of seconds that is not negative, not {timeout!r}")
