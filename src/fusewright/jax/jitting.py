"""`fusewright.jit`, which can be named where JAX is not installed."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, overload

from fusewright.errors import Error
from fusewright.jax.versions import SUPPORTED, leaning_on_jax
from fusewright.runtime.collector import importing

if TYPE_CHECKING:
    from fusewright.jax.functions import Jitted


@overload
def jit(function: Callable[..., Any], /, **settings: Any) -> Jitted: ...
@overload
def jit(**settings: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(function: Callable[..., Any] | None = None, /, **settings: Any) -> Any:
    """Like `jax.jit`, but Fusewright compiles and runs the function. Given no function, it is a decorator.

    The settings are those of `jax.jit`, such as `static_argnames` and `donate_argnums`, and the options of
    `fusewright.compile`, such as `target`. Results are NumPy arrays, unless an argument is a JAX array.
    """
    try:
        import jax  # noqa: F401
    except ImportError as error:
        advice = "run pip install '.[jax]' in Fusewright's folder"
        raise Error(f"fusewright.jit needs {SUPPORTED} ({error}); {advice}") from error
    with leaning_on_jax(), importing():
        from fusewright.jax.functions import Jitted
    return functools.partial(jit, **settings) if function is None else Jitted(function, settings)
