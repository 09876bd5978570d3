"""What `fusewright.jit` needs of JAX beyond its public interface. A new release of JAX is mended here."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from jax._src import array, config, core, mesh, sharding_impls, tree_util, util
from jax._src.interpreters import mlir, pxla
from jax._src.lax import lax
from jax._src.lib import jax_jit
from jax._src.random import prng
from jaxlib import _jax

from fusewright.jax import ragged_dots
from fusewright.jax.versions import changed, leaning_on_jax
from fusewright.runtime.custom_calls import Callback

AbstractValue = Any  # JAX's type of a value

ArrayImpl: Any = array.ArrayImpl
ShapedArray: Any = core.ShapedArray
abstractify: Callable[[Any], AbstractValue] = core.shaped_abstractify
is_outside_transformations: Callable[[], bool] = core.trace_state_clean
tracing_config: Callable[[], tuple[Any, ...]] = config.trace_context  # all settings that a trace may depend on
disable_jit, debug_nans, debug_infs = config.disable_jit, config.debug_nans, config.debug_infs
pytrees: Any = tree_util.tracing_registry
parse_arguments: Callable[..., tuple[Any, list[Any]]] = jax_jit.parse_arguments
register_cache: Callable[[Any, str], None] = util.register_cache
default_device: Callable[[], Any] = pxla.get_default_device
current_mesh: Callable[[], Any] = mesh.get_concrete_mesh
on_one_device: Callable[[Any], Any] = sharding_impls.make_single_device_sharding
with_sharding: Callable[[AbstractValue, Any], AbstractValue] = core.update_aval_with_sharding
kind: Callable[[Any], tuple[Any, ...]] = operator.attrgetter("aval", "_sharding", "_committed")  # of an `ArrayImpl`
drop_released_arrays: Callable[[], None] = _jax.collect_garbage

_guard = config.transfer_guard_host_to_device

# Each call relies on these with no guard, so they are tried once here, where a change in them gets a clear message.
parse_arguments((0,), (), (), (), (), pytrees)
_ = is_outside_transformations(), tracing_config(), current_mesh(), disable_jit.value, abstractify(0)
kind(ArrayImpl)


class Convention(NamedTuple):
    """How a lowered function's parameters and results stand for its arguments' leaves.

    The parameters are the tokens, those of the constants and leaves that are kept, and the captured refs.
    The results begin with the tokens too.
    """

    tokens: int
    constants: list[Any]
    kept: list[int]
    captured_refs: list[Any]
    parameters: list[AbstractValue]
    results: list[AbstractValue]
    written_refs: dict[int, int]  # for each result that is a ref's new value, that ref's parameter; tokens aside
    callbacks: list[Callback]
    devices: tuple[Any, ...]  # none if the program's mesh is abstract
    meshes: list[Any]  # those that its shardings name


@leaning_on_jax()
def convention(lowered: Any) -> Convention:
    facts = lowered._lowering.compile_args
    refs = facts["mut"]
    shardings = *facts["out_shardings"], *facts["in_shardings"], *(facts["intermediate_shardings"] or ())
    meshes = [facts["context_mesh"], *(getattr(sharding, "mesh", None) for sharding in shardings)]
    return Convention(
        len(facts["ordered_effects"]),
        list(lowered._lowering.const_args),
        sorted(facts["kept_var_idx"]),
        list(refs.in_mut) if refs else [],
        list(facts["global_in_avals"]),
        list(facts["global_out_avals"]),
        {n: source for n, source in enumerate(refs.out_mut) if source is not None} if refs else {},
        facts["host_callbacks"],
        tuple(lowered._lowering._device_list or ()),
        [each for each in meshes if isinstance(each, mesh.Mesh) and not each.empty],
    )


@leaning_on_jax()
def with_our_dots(is_gpu: bool, parameters: Any = None) -> Any:
    """A lowering's parameters. The CPU's rule refuses a GPU's algorithms, one of which attention in f16 asks for."""
    parameters = parameters or mlir.LoweringParameters()
    gpu_rules = [(lax.dot_general_p, lax._dot_general_lower)] * is_gpu
    rules = *(parameters.override_lowering_rules or ()), ragged_dots.RULE, *gpu_rules
    return dataclasses.replace(parameters, override_lowering_rules=rules)


@leaning_on_jax()
def static_arguments(jitted: Any) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """Their positions and names, each completed from the other."""
    return jitted._jit_info.static_argnums, jitted._jit_info.static_argnames


@leaning_on_jax()
def as_jax_sharding(hlo_sharding: Any, devices: tuple[Any, ...], meshes: list[Any]) -> Any:
    """By the names of the first mesh that can express it, as `jax.jit` has it."""
    plain = sharding_impls.GSPMDSharding(devices, hlo_sharding)
    for each in meshes:
        with contextlib.suppress(ValueError, AssertionError, StopIteration):
            return sharding_impls._gspmd_to_named_sharding_via_mesh(plain, each)
    return plain


def put_on_devices(
    aval: AbstractValue, sharding: Any, shards: list[Any], devices: list[Any], is_committed: bool
) -> Any:
    """A result is no transfer of the user's, so `jax.transfer_guard` is not to see it."""
    if _guard.value not in (None, "allow"):
        with _guard("allow"):
            return put_on_devices(aval, sharding, shards, devices, is_committed)
    try:
        return _jax.batched_device_put(aval, sharding, shards, devices, is_committed, enable_x64=True)
    except TypeError as error:
        raise changed(error) from error


@leaning_on_jax()
def captured_tracers(traced: Any) -> list[Any]:
    return [value for value in traced._consts if isinstance(value, core.Tracer)]


def contents(ref: Any) -> Any:
    return ref._refs._buf


@leaning_on_jax()
def overwrite(ref: Any, value: Any) -> None:
    contents(ref)._replace_with(value)


def key_data(keys: Any) -> Any:
    """The very array inside, and not another like it."""
    return keys._base_array


@leaning_on_jax()
def wrap_key_data(data: Any, like: AbstractValue) -> Any:
    return prng.PRNGKeyArray(like.dtype._impl, data)


def is_key_array(value: Any) -> bool:
    return type(value) is prng.PRNGKeyArray
