"""The typed handlers and the types of state that libraries have registered with JAX for its CPU. It imports no JAX.

jaxlib keeps them in lists until XLA's own client starts, and then hands them to XLA. That shows a handler again, but
without its `instantiate` stage, and shows no type. So we note what is in the lists, and what is registered later.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any

from fusewright.ir.capsules import pointer_in

_PLATFORMS = ("cpu", "Host")
_TYPED = 1  # an `api_version`
_CLIENT = "jaxlib.xla_client"

_HANDLERS: dict[str, Any] = {}  # a capsule, or a dictionary of them by stage
_TYPES: dict[str, Any] = {}
_TYPE_IDS = itertools.count(1 << 32)  # XLA counts its own from 1


class _TypeInfo(ctypes.Structure):
    _fields_ = (("struct_size", ctypes.c_size_t), ("extension_start", ctypes.c_void_p), ("deleter", ctypes.c_void_p))


def find(name: str) -> Any:
    note_waiting()
    if name in _HANDLERS or _CLIENT not in sys.modules:
        return _HANDLERS.get(name)
    shown = sys.modules[_CLIENT].custom_call_targets("cpu").get(name)
    return shown if isinstance(shown, dict) else None  # a bare capsule is of the original interface


def deleters() -> dict[int, int]:
    """For each type of state, by its number, the function that frees one. A type with no number yet gets one."""
    note_waiting()
    found = {}
    for described in list(_TYPES.values()):
        number = ctypes.c_int64.from_address(pointer_in(described["type_id"]))
        number.value = number.value or next(_TYPE_IDS)
        if "type_info" in described:
            found[number.value] = _TypeInfo.from_address(pointer_in(described["type_info"])).deleter
    return found


def note_waiting() -> None:
    """This only reads."""
    if client := sys.modules.get(_CLIENT):
        for name, handler, api_version, _ in list(client._custom_callback.get("Host", ())):
            _note_handler(name, handler, "cpu", api_version)
        _TYPES.update(client._custom_type_id.get("Host", ()))


@functools.cache
def note_from_now_on() -> None:
    """jaxlib must have been imported."""

    def watch(name: str, note: Callable[..., None]) -> None:
        register = getattr(sys.modules[_CLIENT], name)

        @functools.wraps(register)
        def register_and_note(*args: Any, **kwargs: Any) -> None:
            register(*args, **kwargs)
            note(*args, **kwargs)

        setattr(sys.modules[_CLIENT], name, register_and_note)

    watch("register_custom_call_target", _note_handler)
    watch("register_custom_type", _note_type)
    note_waiting()


def _note_handler(name: str | bytes, fn: Any, platform: str = "cpu", api_version: int = 0, *_: Any, **__: Any) -> None:
    if platform in _PLATFORMS and api_version == _TYPED:
        _HANDLERS[name.decode() if isinstance(name, bytes) else name] = fn


def _note_type(type_name: str, type_id: Any, platform: str = "cpu") -> None:
    if platform in _PLATFORMS:
        _TYPES[type_name] = type_id
