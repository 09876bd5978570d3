"""Fusewright compiles JAX functions, HLO and StableHLO to fused native code."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fusewright.api import compile
    from fusewright.builder import Builder
    from fusewright.client import Client
    from fusewright.errors import Error
    from fusewright.executable import Executable
    from fusewright.hlo.graph import Module
    from fusewright.hlo.parser import parse_shape
    from fusewright.hlo.shapes import Shape
    from fusewright.jax.jitting import jit
    from fusewright.parsing import parse
    from fusewright.runtime.custom_calls import register_custom_call

__all__ = [
    "Builder",
    "Client",
    "Error",
    "Executable",
    "Module",
    "Shape",
    "compile",
    "jit",
    "parse",
    "parse_shape",
    "register_custom_call",
]

# Each name is imported when first used, so that importing the package costs nothing.
_HOMES = {
    "Builder": "builder",
    "Client": "client",
    "Error": "errors",
    "Executable": "executable",
    "Module": "hlo.graph",
    "Shape": "hlo.shapes",
    "compile": "api",
    "jit": "jax.jitting",
    "parse": "parsing",
    "parse_shape": "hlo.parser",
    "register_custom_call": "runtime.custom_calls",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fusewright' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"fusewright.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
