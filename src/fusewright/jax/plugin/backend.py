"""Starts the platform, and gives it what JAX keeps for the platforms that it knows. This leans on JAX's private API."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax._src import array, compiler, config, dlpack, source_info_util, traceback_util, xla_bridge
from jax._src.export import _export
from jax._src.interpreters import mlir, pxla
from jax._src.typing import DLDeviceType
from jaxlib import xla_client

from fusewright.errors import Error
from fusewright.jax.plugin import PLATFORM, entries, table
from fusewright.jax.plugin.programs import Program


def start() -> Any:
    _install()
    client = xla_bridge.make_pjrt_c_api_client(PLATFORM)
    # JAX puts the arguments of a callback on its CPU platform, and many scripts ask for that by name.
    if "cpu" not in (config.jax_platforms.value or "").split(","):
        xla_bridge._backends["cpu"] = xla_bridge._init_backend("cpu")
    return client


@functools.cache  # JAX starts its platforms again after `clear_backends`
def _install() -> None:
    xla_client.load_pjrt_plugin_with_c_api(PLATFORM, table.capsule())
    for utility in (source_info_util, traceback_util):  # or they would take our wrappers for the user's code
        utility.register_exclusion(__file__)
    _wrap(mlir, "lower_jaxpr_to_module", _lower_as_for_cpu)
    _wrap(_export, "default_export_platform", lambda original: _lent(original()))
    _wrap(compiler, "compile_or_get_cached", _compile)
    _wrap(array.ArrayImpl, "__dlpack__", _export_through_cpu)
    _wrap(array.ArrayImpl, "__dlpack_device__", _dlpack_device)
    _wrap(dlpack, "_place_array", _import_to_default_device)


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """The wrapper gets the original function before its own arguments."""
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))


def _lent(platform: str) -> str:
    return "cpu" if platform == PLATFORM else platform


def _lower_as_for_cpu(original: Callable[..., Any], *args: Any, platforms: Sequence[str], **kwargs: Any) -> Any:
    """Copying the CPU's rules would not do: donation, callbacks and `platform_dependent` test the platform's name."""
    if _is_ours(kwargs["backend"]):
        kwargs["backend"] = xla_bridge.get_backend("cpu")
    return original(*args, platforms=tuple(map(_lent, platforms)), **kwargs)


def _is_ours(backend: Any) -> bool:
    return backend is not None and backend.platform == PLATFORM


def _compile(
    original: Callable[..., Any],
    backend: Any,
    computation: Any,
    devices: Any,
    compile_options: Any,
    host_callbacks: Sequence[Any],
    executable_devices: Any,
    *more: Any,
    **named: Any,
) -> Any:
    """PJRT would bring us the module without its callbacks, and with ops such as lgamma already expanded."""
    if not _is_ours(backend):
        return original(
            backend, computation, devices, compile_options, host_callbacks, executable_devices, *more, **named
        )
    mlir.dump_module_to_file(computation, "compile")
    try:
        program = Program(computation, host_callbacks)
    except Error as error:
        raise jax.errors.JaxRuntimeError(f"INVALID_ARGUMENT: {entries.message(error)}") from error
    with entries.offered(program, compile_options):
        return compiler.backend_compile_and_load(backend, computation, executable_devices, compile_options, [])


def _export_through_cpu(original: Callable[..., Any], x: Any, **options: Any) -> Any:
    """jaxlib makes DLPack capsules only for its own platforms."""
    if x.platform() == PLATFORM:
        if options.get("copy") is False:
            raise BufferError(f"an array of the {PLATFORM} platform cannot be exported without a copy")
        x = jax.device_put(x, jax.local_devices(backend="cpu")[0])
    return original(x, **options)


def _dlpack_device(original: Callable[..., Any], x: Any) -> Any:
    return (DLDeviceType.kDLCPU, 0) if x.platform() == PLATFORM else original(x)


def _import_to_default_device(original: Callable[..., Any], x: Any, device: Any, source: Any, copy: Any) -> Any:
    """An array from DLPack is committed to the CPU platform, where XLA would compute all that follows from it."""
    if device is None and copy is not False and source.platform == "cpu":
        default = pxla.get_default_device()
        device = default if default.platform == PLATFORM else None
    return original(x, device, source, copy)
