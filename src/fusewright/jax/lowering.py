"""From JAX's trace of a function to StableHLO, with what it takes to call that."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from fusewright.errors import Error
from fusewright.jax import internals
from fusewright.jax.modules import donors

_LARGE_BYTES = 1 << 20


class Lowering(NamedTuple):
    module: Any
    convention: internals.Convention
    weights: list[Any]  # offered to the module after the convention's constants, and before the arguments' leaves
    donated: list[int]  # among the parameters, tokens aside
    in_tree: Any
    out_tree: Any


def settings_for(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of JAX's `lower`. Every target's platform is the CPU, because the custom calls that we have are its."""
    is_gpu = options.get("target", "cpu") not in ("cpu", "interpreter")
    return {"lowering_platforms": ("cpu",), "_private_parameters": internals.with_our_dots(is_gpu)}


def lower(traced: Any, options: Mapping[str, Any]) -> Lowering:
    if internals.captured_tracers(traced):
        raise Error(f"{traced.fun_name} closes over a value that JAX is tracing, so it cannot be compiled alone")
    # A GPU would be sent such arguments at each call, and ranks would want them sharded.
    hoists = options.get("target", "cpu") == "cpu" and options.get("comm") is None
    opened, hoisted = _hoist_constants(traced) if hoists else (traced, [])
    lowered = opened.lower(**settings_for(options))
    module, convention = lowered.compiler_ir(), internals.convention(lowered)
    offered = [n - convention.tokens for n in donors(module)]
    donated = [n for n in offered if n not in convention.written_refs.values()]
    return Lowering(module, convention, hoisted, donated, traced.in_tree, traced.out_tree)


def _hoist_constants(traced: Any) -> tuple[Any, list[Any]]:
    """A trace that takes the large constants and then the arguments' leaves, and those constants.

    A model's weights are then never printed, parsed or cached.
    """
    closed = traced.jaxpr
    large = [n for n, value in enumerate(closed.consts) if _is_large(value)]
    if not large:
        return traced, []

    def opened(*leaves: Any) -> Any:
        hoisted = dict(zip(large, leaves))
        constants = [hoisted.get(n, value) for n, value in enumerate(closed.consts)]
        return traced.out_tree.unflatten(jax.core.eval_jaxpr(closed.jaxpr, constants, *leaves[len(large) :]))

    opened.__name__ = traced.fun_name
    arguments = traced.in_tree.flatten_up_to(traced.args_info)
    donated = [n for n, argument in enumerate(arguments, len(large)) if argument.donated]
    values = [closed.consts[n] for n in large]
    return jax.jit(opened, donate_argnums=donated).trace(*values, *closed.in_avals), values


def _is_large(value: Any) -> bool:
    is_plain = isinstance(value, np.ndarray | jax.Array) and isinstance(value.dtype, np.dtype)
    return is_plain and value.nbytes >= _LARGE_BYTES
