"""Readies a typed handler for one call in a program."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Mapping
from ctypes import byref, c_int64, c_void_p
from typing import Any

import numpy as np

from fusewright.backends.cpu.extensions import Extension
from fusewright.backends.cpu.ffi import abi
from fusewright.backends.cpu.ffi.frames import Frame
from fusewright.backends.cpu.ffi.openmp import share_cores_with
from fusewright.backends.cpu.ffi.services import SERVICES, Context, Failure, Site, drop_failure, invoke
from fusewright.backends.cpu.ffi.tasks import reset_queue
from fusewright.backends.cpu.layout import Invoke
from fusewright.backends.llvm.compiler import COMPILING
from fusewright.ir.program.calls import Call
from fusewright.runtime.arguments import address_of
from fusewright.runtime.cache import Cache
from fusewright.runtime.cores import usable_cores
from fusewright.runtime.custom_calls import Binding, Host


class _Native:
    """There is one in a process."""

    def __init__(self, cache: Cache | None) -> None:
        library = Extension([invoke, drop_failure, reset_queue, *SERVICES.values()], cache).load()
        self.invoke = Invoke(library.address(invoke.name))
        self.drop_failure = abi.Task(library.address(drop_failure.name))
        major, minor = abi.VERSION
        functions = {name: library.address(SERVICES[name].name) for name in abi.FUNCTIONS}
        self.api = abi.Api(api_version=abi.Api_Version(major_version=major, minor_version=minor), **functions)
        reset = ctypes.CFUNCTYPE(None)(library.address(reset_queue.name))
        reset()
        os.register_at_fork(after_in_child=reset)


_NATIVE: list[_Native] = []


def bind_handler(
    stages: Mapping[str, int], deleters: Mapping[int, int], owner: object, call: Call, host: Host
) -> Binding:
    """`stages` has each handler's address, and `deleters` that of the function which frees a state of each type."""
    with COMPILING:
        if not _NATIVE:
            _NATIVE.append(_Native(host.cache))
    share_cores_with(stages["execute"])
    bound = _Bound(_NATIVE[0], stages["execute"], owner, call, host)
    if "instantiate" in stages:
        bound.instantiate(stages["instantiate"], deleters)
    return Binding(bound.run, ctypes.addressof(bound.site), bound.check)


class _Bound:
    def __init__(self, native: _Native, execute: int, owner: object, call: Call, host: Host) -> None:
        self._native, self._owner, self._call = native, owner, call
        self._template = Frame(call, ctypes.addressof(native.api))
        self._need_version(execute, abi.OLDEST_VERSION)
        peers = getattr(host.feeds, "peers", None)
        self.site = Site(
            invoke=native.invoke,
            execute=abi.Handler(execute),
            frame=self._template.frame,
            buffers=self._template.buffers,
            threads=host.threads or usable_cores(),
            rank=peers.rank if peers else 0,
            ranks=peers.size if peers else 1,
        )
        self.site.frame.stage = abi.EXECUTE

    def instantiate(self, handler: int, deleters: Mapping[int, int]) -> None:
        """It sees the call's shapes and attributes, and the state that it makes lasts as long as the executable."""
        self._need_version(handler, abi.FIRST_WITH_STAGED_STATE)
        context = Context(ctypes.pointer(self.site))
        self._call_with(handler, stage=abi.INSTANTIATE, ctx=ctypes.addressof(context))
        if self.site.state and (deleter := deleters.get(self.site.state_type)):
            weakref.finalize(self, abi.Task(deleter), self.site.state).atexit = False

    def run(self, operands: list[np.ndarray], results: list[np.ndarray]) -> None:
        pointers = (c_void_p * (len(operands) + len(results)))(*map(address_of, operands + results))
        self.check(self._native.invoke(byref(self.site), pointers, byref(c_int64())))

    def check(self, failure: int | None) -> None:
        if failure:
            code, message = Failure.from_address(failure).code, ctypes.string_at(failure + Failure.message.offset)
            self._native.drop_failure(failure)
            kind = abi.ERROR_CODES[code] if 0 <= code < len(abi.ERROR_CODES) else "UNKNOWN"
            raise self._call.error(f"failed: {kind}: {message.decode(errors='replace')}")

    def _call_with(self, handler: int, **fields: Any) -> None:
        frame = abi.CallFrame.from_buffer_copy(self._template.frame)
        for name, value in fields.items():
            setattr(frame, name, value)
        self.check(abi.Handler(handler)(byref(frame)))

    def _need_version(self, handler: int, oldest: tuple[int, int]) -> None:
        metadata = abi.Metadata()
        question = abi.Metadata_Extension(abi.InternalExtension(type=abi.METADATA_EXTENSION), ctypes.pointer(metadata))
        question.extension_base.struct_size = ctypes.sizeof(question)
        self._call_with(handler, extension_start=ctypes.addressof(question))
        found = metadata.api_version.major_version, metadata.api_version.minor_version
        if not oldest <= found < (abi.VERSION[0] + 1, 0):
            cause = "was built for version {}.{} of XLA's FFI, and needs {}.{} or a later one of that major version"
            raise self._call.error(f"has a handler that {cause.format(*found, *oldest)}")
