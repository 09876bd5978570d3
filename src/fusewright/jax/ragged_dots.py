"""Keeps a `ragged_dot` as that op. JAX's rule for the CPU makes it one whole product for each group."""

from __future__ import annotations

from typing import Any

from jax._src import core
from jax._src.interpreters import mlir
from jax._src.lax import lax


def _lower(context: Any, *operands: Any, **params: Any) -> Any:
    """Only for one device, since XLA may be given what is exported, and a mesh knows how to cut a plain product."""
    module = context.module_context
    is_ours = getattr(module.axis_context, "num_devices", 0) == 1 and not module.lowering_parameters.for_export
    if is_ours and all(core.is_constant_shape(each.shape) for each in context.avals_in):
        return lax._ragged_dot_general_lower(context, *operands, **params, platform="cpu")
    return mlir.lower_fun(lax._ragged_dot_general_impl, multiple_results=False)(context, *operands, **params)


RULE = lax.ragged_dot_general_p, _lower
