"""Starts the platform, and gives it what JAX keeps for the platforms that it knows. This leans on JAX's private API."""

from __future__ import annotations

import functools
import importlib
import threading
import types
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax._src import (
    array,
    compiler,
    core,
    custom_partitioning,
    distributed,
    source_info_util,
    traceback_util,
    xla_bridge,
)
from jax._src.export import _export
from jax._src.interpreters import mlir, pxla
from jax._src.profiler import PGLEProfiler
from jax._src.typing import DLDeviceType
from jaxlib import _jax, xla_client
from jaxlib.mlir import ir

from fusewright.errors import Error
from fusewright.jax import profiler, ragged_dots
from fusewright.jax.plugin.buffers import DLPACK_COPY
from fusewright.jax.plugin.devices import NAME, is_beside_xla, platform_of
from fusewright.jax.plugin.handover import hand_over
from fusewright.jax.plugin.programs import Program
from fusewright.jax.plugin.references import jax_error
from fusewright.jax.plugin.table import capsule
from fusewright.jax.versions import changed, leaning_on_jax

_MODULES_PER_CONTEXT, _SHARED_CHARACTERS = 40, 1 << 17
_CONTEXTS = threading.local()


def start() -> Any:
    if (processes := distributed.global_state.num_processes) > 1:  # each would take itself for the only one
        raise Error(
            f"jax.distributed has {processes} processes, but Fusewright's devices must all be in one; start one process"
            " with jax_num_cpu_devices, or use fusewright.jit with comm= under MPI"
        )
    _install()
    client = xla_client.make_c_api_client(NAME, {}, None)  # JAX's own way would tie it to `jax.distributed`
    if is_beside_xla():
        _install_for_another_name()
    else:
        xla_bridge._backends["cpu"] = client
        mlir.register_lowering(custom_partitioning.custom_partitioning_p, _lower_unpartitioned, platform="cpu")
        mlir.register_lowering(*ragged_dots.RULE, platform="cpu")
    if (platform := platform_of(client)) and platform.gpu:
        from fusewright.jax.plugin import resident

        resident.install(client, platform.gpu, _wrap)
    return client


@functools.cache  # JAX starts its platforms again after `clear_backends`
def _install() -> None:
    for utility in (source_info_util, traceback_util):  # or they would take our wrappers for the user's code
        utility.register_exclusion(__file__)
    _wrap(compiler, "compile_or_get_cached", _compile)
    _wrap(mlir, "lower_jaxpr_to_module", _lower)
    _wrap(pxla.MeshComputation, "cost_analysis", _count_lowered_work)
    _wrap(_jax, "dlpack_managed_tensor_to_buffer", _import_from_dlpack)
    if jax.__version_info__ < (0, 11):
        _wrap(mlir, "make_ir_context", _shared_context)
    if jax.__version_info__ < (0, 13):
        _spare_mhlo()
    profiler.prepare()
    xla_client.load_pjrt_plugin_with_c_api(NAME, capsule())
    xla_client.initialize_pjrt_plugin(NAME)
    profiler.register()


def _spare_mhlo() -> None:
    """For one function, JAX would import a class for each op of a dialect that it no longer writes."""
    from jax._src.lib.mlir import dialects
    from jaxlib.mlir._mlir_libs import _mlirHlo

    stand_in = types.ModuleType("jaxlib.mlir.dialects.mhlo")
    vars(stand_in).update(
        register_mhlo_dialect=_mlirHlo.register_mhlo_dialect,
        __getattr__=lambda name: getattr(importlib.import_module(stand_in.__name__), name),
    )
    vars(dialects).setdefault("mhlo", stand_in)


@functools.cache
def _install_for_another_name() -> None:
    """Beside XLA's CPU platform ours cannot be called "cpu", but it should be treated like one."""
    _wrap(_export, "default_export_platform", lambda original: _lent(original()))
    _wrap(array.ArrayImpl, "__dlpack__", _export_through_cpu)
    _wrap(array.ArrayImpl, "__dlpack_device__", _dlpack_device)


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """The wrapper gets the original function before its own arguments."""
    original = getattr(owner, name)
    named = functools.wraps(original, ("__name__", "__doc__"))  # jaxlib's methods have None for the other names
    setattr(owner, name, named(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))


def _compile(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """PJRT would bring us the module without its callbacks, and with ops such as lgamma already expanded."""
    given = *args, *kwargs.values()

    def argument(kind: Any) -> Any:
        """By its type, since their order and their names differ between releases."""
        if len(found := [x for x in given if isinstance(x, kind)]) != 1:
            raise changed(f"compile_or_get_cached takes {len(found)} arguments of the type {kind}")
        return found[0]

    backend = argument(xla_client.Client)
    if (platform := platform_of(backend)) is None:
        _CONTEXTS.left = []  # its size is not known
        return original(*args, **kwargs)
    module, options, devices = map(argument, (ir.Module, xla_client.CompileOptions, xla_client.DeviceList))
    callbacks = argument(tuple | list)
    for guide in (x for x in given if isinstance(x, PGLEProfiler)):
        guide.disable()  # type: ignore[no-untyped-call]  # it would profile each program for XLA's scheduler
    with leaning_on_jax():
        mlir.dump_module_to_file(module, "compile")
    try:
        program = Program(platform, module, options, callbacks)
    except Error as error:
        raise jax_error(error) from error
    if len(program.source) > _SHARED_CHARACTERS:  # later modules would keep its constants alive
        _CONTEXTS.left = []
    with leaning_on_jax():
        return hand_over(program, backend, module, devices, options)


def _count_lowered_work(original: Callable[[Any], Any], lowered: Any) -> Any:
    """JAX answers None for any plug-in, which Flax reports as 0 FLOPs. jaxlib counts only for a client of its own."""
    if platform_of(lowered.compile_args["backend"]) is None:
        return original(lowered)
    return _jax.hlo_module_cost_analysis(_counting_client(), lowered.hlo().as_hlo_module())


@functools.cache  # its threads would outlive it
def _counting_client() -> Any:
    return xla_client.make_cpu_client()


def _shared_context(original: Callable[[], Any]) -> Any:
    """One is slower to make than a small function is to lower, but never frees anything. Newer JAX shares its own."""
    if not (left := getattr(_CONTEXTS, "left", None)):
        left = _CONTEXTS.left = [original()] * _MODULES_PER_CONTEXT
    return left.pop()


def _import_from_dlpack(
    original: Callable[..., Any], tensor: Any, device: Any, stream: Any, copy: Any, *more: Any
) -> Any:
    """JAX 0.10 cannot have a plug-in copy a tensor. So jaxlib is asked for a view, and any copy is ours to make."""
    if platform_of(device.client) is None:
        return original(tensor, device, stream, copy, *more)
    earlier = DLPACK_COPY.set(copy)
    try:
        return original(tensor, device, stream, False, *more)
    finally:
        DLPACK_COPY.reset(earlier)


def _lower_unpartitioned(context: Any, *operands: Any, call: Any, **rules_for_shards: Any) -> Any:
    """A program runs on whole arrays, so it needs the function itself, and not the way to cut that up."""
    return mlir.lower_fun(core.jaxpr_as_fun(call), multiple_results=True)(context, *operands)


def _lent(platform: str) -> str:
    return "cpu" if platform == NAME else platform


def _lower(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """As for the CPU. Copying its rules would not do: donation, callbacks and `platform_dependent` test the name."""
    with leaning_on_jax():
        platforms: Sequence[str] = kwargs["platforms"]
        if (backend := kwargs["backend"]) is not None and (platform := platform_of(backend)):
            if platform.gpu:
                from fusewright.jax.internals import with_our_dots

                kwargs["lowering_parameters"] = with_our_dots(True, kwargs["lowering_parameters"])
            if backend.platform == NAME:
                kwargs["backend"] = xla_bridge.get_backend("cpu")
    return original(*args, **kwargs | {"platforms": tuple(map(_lent, platforms))})


def _export_through_cpu(original: Callable[..., Any], x: Any, **options: Any) -> Any:
    """jaxlib makes DLPack capsules only for the platforms whose names it knows."""
    if x.platform() == NAME:
        if options.get("copy") is False:
            raise BufferError(f"beside XLA's CPU platform, an array of {NAME}'s cannot be exported without a copy")
        x = jax.device_put(x, jax.local_devices(backend="cpu")[0])
    return original(x, **options)


def _dlpack_device(original: Callable[..., Any], x: Any) -> Any:
    return (DLDeviceType.kDLCPU, 0) if x.platform() == NAME else original(x)
