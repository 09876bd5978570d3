"""A compiled module, with all that PJRT may ask about it."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import jax
import numpy as np
from jax.interpreters import mlir
from jaxlib.mlir import ir

from fusewright.api.executable import Executable, Native
from fusewright.api.offloaded import Offloaded
from fusewright.deferring import import_late
from fusewright.errors import Error
from fusewright.ir.graph.dtypes import TOKEN
from fusewright.ir.graph.shapes import Shape
from fusewright.jax import protobuf
from fusewright.jax.modules import compile_module, donors
from fusewright.jax.plugin import promising
from fusewright.jax.plugin.devices import MEMORY_KINDS, Platform
from fusewright.jax.plugin.interfaces import interface_of
from fusewright.jax.plugin.pacing import first_pace
from fusewright.jax.plugin.records import (
    Loaded,
    NamedValue,
    Pace,
    Span,
    named_value,
    text,
)
from fusewright.jax.settings import chosen_options
from fusewright.runtime import sharding
from fusewright.runtime.arguments import TOKEN_VALUE
from fusewright.runtime.custom_calls import Callback

if TYPE_CHECKING:
    from fusewright.api.report.report import Report

_DEVICE_IDS = "fusewright.device_ids"  # an attribute of a serialized module, unless that is for the first device alone
_OPTIONS = "fusewright.compiler_options"  # and one unless it was given none


class Program(Loaded):
    """It does not keep the module, since JAX keeps the executable for as long as the module lives."""

    def __init__(
        self, platform: Platform, module: Any, options: Any = None, callbacks: Sequence[Callback] | None = None
    ) -> None:
        """`options` are XLA's. Only a module that JAX has just lowered comes with its list of callbacks."""
        donated, attributes = set(donors(module)), module.operation.attributes
        self._ids = ids = _device_ids(module, options)
        if not set(ids) <= set(range(len(platform.records))):
            raise Error(f"the program is for the devices {ids}, but there are only {len(platform.records)}")
        self._has_callbacks = bool(callbacks)
        # Without source locations, an op is found in the cache whichever line of whichever script it is on.
        self._compiler_options = _compiler_options(module, options)
        chosen = chosen_options(self._compiler_options, donate=donated)
        with promising.where_it_pays(_queues_calls() and len(ids) == 1 and not platform.gpu):
            self.executable, self.source = compile_module(module, callbacks or (), locations=False, **chosen)
        promising.note_compiled(self.executable)
        self.interface = interface = interface_of(platform, module, ids, donated, is_fresh=callbacks is not None)
        function = _keeping_results(self.executable, platform, interface.memories)
        if interface.has_tokens:
            function = _taking_tokens(function, interface.parameters)
        if interface.shardings:
            ins, outs = ([each.ours for each in side] for side in interface.shardings)
            function = sharding.over_shards(function, ins, outs, donated, platform.device.put)
        name = text(attributes["sym_name"].value if "sym_name" in attributes else "")
        super().__init__(function=function, pace=ctypes.pointer(Pace()), name=name, **interface.answers)
        if _may_be_queued(executable := self.executable) and not (interface.has_tokens or interface.shardings):
            self.pace = ctypes.pointer(pace := first_pace(executable._is_brief, executable._was_promised))
            self.queueing = _queueing(executable, pace)

    @functools.cached_property
    def serialized(self) -> Span:
        """Just the module: loading it finds the code in the cache, or compiles it for that machine."""
        if self._has_callbacks:
            raise Error("a program with Python callbacks cannot be serialized")
        with mlir.make_ir_context():
            module = ir.Module.parse(self.source)
            if self._ids != [0]:
                module.operation.attributes[_DEVICE_IDS] = ir.DenseI64ArrayAttr.get(self._ids)
            if self._compiler_options:
                module.operation.attributes[_OPTIONS] = ir.StringAttr.get(json.dumps(self._compiler_options))
            return text(mlir.module_to_bytecode(module))

    @functools.cached_property
    def fused_hlo(self) -> bytes:
        from fusewright.jax.plugin.fused_hlo import module_with_config

        return module_with_config(self.executable.emit("hlo"))

    @functools.cached_property
    def report(self) -> Report:
        return self.executable.explain()

    @functools.cached_property
    def costs(self) -> Any:
        """Under XLA's names, and like XLA's they count a loop's body once."""
        steps = self.report.steps
        totals = {
            "flops": sum(step.flops for step in steps),
            "transcendentals": sum(step.transcendentals for step in steps),
            "bytes accessed": sum(step.bytes_moved for step in steps),
        }
        return (NamedValue * len(totals))(*(named_value(name, total) for name, total in totals.items()))


def _compiler_options(module: Any, options: Any) -> list[tuple[str, Any]]:
    if _OPTIONS in (attributes := module.operation.attributes):
        stored = attributes[_OPTIONS].value
        del attributes[_OPTIONS]
        return list(json.loads(stored))
    return list(options.env_option_overrides) if options else []


def _device_ids(module: Any, options: Any) -> list[int]:
    if _DEVICE_IDS in (attributes := module.operation.attributes):
        ids = list(attributes[_DEVICE_IDS])
        del attributes[_DEVICE_IDS]
        return ids
    if options is None or options.device_assignment is None:
        return list(range(options.num_partitions if options else 1))
    if options.device_assignment.replica_count() > 1:
        raise Error("a program for JAX may have several partitions, but only one replica")
    # jaxlib shows the ids only as a protocol buffer, in which each partition has a packed list of them.
    partitions = [each for _, each in protobuf.fields(options.device_assignment.serialize()) if isinstance(each, bytes)]
    return [protobuf.first_packed(partition) for partition in partitions]


def _keeping_results(executable: Executable, platform: Platform, memories: Sequence[str]) -> Callable[..., Any]:
    """In the memories that JAX asks for, unless this one program has another target than the platform."""
    if not (isinstance(executable, Offloaded) and executable.place == dataclasses.astuple(platform.device)):
        return executable.__call__
    if set(memories) <= {MEMORY_KINDS[0]}:
        return executable.call_on_device

    def call(*arrays: Any) -> Any:
        returned = executable.call_on_device(*arrays)
        results = zip(returned if type(returned) is tuple else [returned], memories)
        return tuple(x if x is None or kind == MEMORY_KINDS[0] else np.asarray(x) for x, kind in results)

    return call


def _queues_calls() -> bool:
    return bool(jax.config.read("jax_cpu_enable_async_dispatch"))  # type: ignore[no-untyped-call]


def _may_be_queued(executable: Executable) -> TypeGuard[Native]:
    return _queues_calls() and isinstance(executable, Native) and executable._is_predictable


def _queueing(executable: Native, pace: Pace) -> Callable[..., Any]:
    submitter = functools.cache(lambda: import_late("fusewright.jax.plugin.queued_calls").submitter(executable, pace))
    return lambda *arrays: submitter()(*arrays)


def _taking_tokens(function: Callable[..., Any], parameters: Sequence[Shape]) -> Callable[..., Any]:
    """To PJRT a token is a buffer like any other."""

    def call(*arrays: Any) -> Any:
        returned = function(*(None if shape.dtype is TOKEN else x for x, shape in zip(arrays, parameters)))
        return tuple(TOKEN_VALUE if x is None else x for x in (returned if type(returned) is tuple else [returned]))

    return call
