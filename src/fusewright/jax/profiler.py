"""Puts our kernels in the traces of `jax.profiler`, through the interface that jaxlib has for a plug-in's profiler."""

from __future__ import annotations

import ctypes
import functools
import threading
import time
from collections.abc import Callable
from ctypes import CFUNCTYPE, Structure, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from jax._src.lib import _profiler

from fusewright.backends.cpu.extensions import Extension
from fusewright.backends.llvm.builder import External, Function
from fusewright.ir.capsules import capsule_of
from fusewright.jax.protobuf import message
from fusewright.runtime import observers
from fusewright.runtime.cache import Cache
from fusewright.runtime.observers import Spans

_PLANE = "/device:CUSTOM:Fusewright"
_MOST_EVENTS = 1_000_000  # which is also all that JAX's viewers show
_PROFILER_EXTENSION = 1
_CAPSULE_NAME = b"pjrt_c_api"
_OP, _MODULE = 1, 2  # our numbers for the names of an event's details


class _Trace:
    """jaxlib lets only one be taken at a time."""

    def __init__(self) -> None:
        self._threads: dict[tuple[int, str], list[Spans]] = {}
        self._count = 0
        self._collected = b""

    def start(self, _: int) -> None:
        self._threads, self._count = {}, 0
        observers.add(self._observe)

    def stop(self, _: int) -> None:
        observers.remove(self._observe)

    def _observe(self, spans: Spans) -> None:
        if self._count < _MOST_EVENTS:
            self._count += len(spans.numbers)
            thread = threading.current_thread()
            self._threads.setdefault((thread.native_id or 0, thread.name), []).append(spans)

    def collect(self, address: int) -> None:
        threads, self._threads = self._threads, {}
        self._collected = _space(threads) if threads else b""
        args = _Collection.from_address(address)
        args.buffer, args.byte_count = self._collected, len(self._collected)


def _space(threads: dict[tuple[int, str], list[Spans]]) -> bytes:
    """An XSpace of tsl/profiler/protobuf/xplane.proto, with a line for each thread that called programs."""
    kinds: dict[tuple[str, str], tuple[int, bytes]] = {}
    to_wall_clock = time.time_ns() - time.monotonic_ns()

    def kind_of(program: str, step: str) -> tuple[int, bytes]:
        """Its number, and the fields that all events of this kind begin with."""
        if (program, step) not in kinds:
            details = (4, message((1, _OP), (5, step))), (4, message((1, _MODULE), (5, program)))
            kinds[program, step] = len(kinds) + 1, message((1, len(kinds) + 1), *details)
        return kinds[program, step]

    def line(number: int, name: str, parts: list[Spans]) -> bytes:
        origin = min((int(part.starts[0]) for part in parts if len(part.starts)), default=0)
        events = (
            (
                4,
                kind_of(names.program, names.steps[step])[1]
                + message((2, (start - origin) * 1000), (3, (end - start) * 1000)),
            )
            for names, numbers, starts, ends, _ in parts
            for step, start, end in zip(numbers.tolist(), starts.tolist(), ends.tolist())
        )
        return message((1, number), (2, name), (3, origin + to_wall_clock), *events)

    def named(number: int, name: str) -> bytes:
        return message((1, number), (2, message((1, number), (2, name))))

    lines = [(3, line(*thread, parts)) for thread, parts in threads.items()]
    events = [(4, named(number, step)) for (_, step), (number, _) in kinds.items()]
    details = (5, named(_OP, "hlo_op")), (5, named(_MODULE, "hlo_module"))
    return message((1, message((2, _PLANE), *lines, *events, *details)))


class _Collection(Structure):
    _fields_ = (("size", c_size_t), ("profiler", c_void_p), ("buffer", c_char_p), ("byte_count", c_size_t))


class _Profiler(Structure):
    """`PLUGIN_Profiler_Api`. Nothing of ours fails, so the functions for errors are never called."""

    _fields_ = (
        ("size", c_size_t),
        ("private_and_errors", c_void_p * 4),
        *((name, c_void_p) for name in ("create", "destroy", "start", "stop", "collect")),
        ("later", c_void_p * 8),  # null, for what newer releases look for
    )


class _Extension(Structure):
    _fields_ = (("size", c_size_t), ("type", c_int), ("next", c_void_p), ("api", c_void_p), ("context", c_void_p))


class _Api(Structure):
    """All that jaxlib reads of a `PJRT_Api` here."""

    _fields_ = (("size", c_size_t), ("extension", c_void_p))


_KEPT: list[Any] = []
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_KEPT))  # a trace may be ended as the interpreter exits


@functools.cache
def prepare() -> tuple[Extension, dict[str, Function]]:
    """Lets another core start on the code that `register` needs."""
    trace = _Trace()

    def calling(name: str, method: Callable[[int], None]) -> Function:
        """ctypes would return garbage, which jaxlib takes for an error, if Ctrl-C came while the method ran."""
        _KEPT.append(callback := CFUNCTYPE(None, c_void_p)(method))
        callee = External(f"profiler.{name}.python", None, c_void_p, address=ctypes.cast(callback, c_void_p).value)

        def write(args: Any) -> None:
            callee(args)

        return Function(f"profiler.{name}", write, c_void_p, c_void_p)

    functions = dict.fromkeys(("create", "destroy"), Function("profiler.succeed", lambda _: None, c_void_p, c_void_p))
    functions |= {name: calling(name, getattr(trace, name)) for name in ("start", "stop", "collect")}
    return Extension(dict.fromkeys(functions.values()), Cache(), is_quick=True).start(), functions


@functools.cache
def register() -> None:
    code, functions = prepare()
    library = code.load()
    profiler = _Profiler(_Profiler.later.offset, **{name: library.address(f.name) for name, f in functions.items()})
    extension = _Extension(ctypes.sizeof(_Extension), _PROFILER_EXTENSION, None, ctypes.addressof(profiler))
    _KEPT.extend([profiler, extension, api := _Api(ctypes.sizeof(_Api), ctypes.addressof(extension)), _CAPSULE_NAME])
    _profiler.register_plugin_profiler(capsule_of(ctypes.addressof(api), _CAPSULE_NAME))
