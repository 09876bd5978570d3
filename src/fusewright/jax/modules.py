"""From a module that JAX has lowered to an executable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fusewright.client import Client
from fusewright.executable import Executable
from fusewright.runtime.custom_calls import Callback, bound_callbacks


def compile_module(module: Any, callbacks: Sequence[Callback] = (), target: str = "cpu", **options: Any) -> Executable:
    """`module` is an MLIR module of StableHLO, and `callbacks` the host callbacks that its lowering gathered."""
    text = module.operation.get_asm(enable_debug_info=True)
    with bound_callbacks(callbacks):
        return Client.default(target).compile(text, **options)
