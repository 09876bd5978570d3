"""The PJRT plug-in. Every JAX program imports this module, so all the work waits until the platform is selected."""

from __future__ import annotations

from typing import Any

PLATFORM = "fusewright"


def initialize() -> None:
    """JAX calls this once, before it starts any platform."""
    from jax._src import xla_bridge

    xla_bridge.register_backend_factory(PLATFORM, _start, priority=-100, fail_quietly=True)


def _start() -> Any:
    from jax._src import config

    # With none selected JAX tries every platform, and shows this refusal only to someone who asks for ours.
    if not config.jax_platforms.value:
        raise RuntimeError(f"it starts only if JAX_PLATFORMS names it, as in {PLATFORM} or cpu,{PLATFORM}")

    from fusewright.jax.plugin.backend import start

    return start()
