"""We lean on private parts of JAX. A release that we have not seen is tried, and refused only if one has changed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from fusewright.errors import Error

SUPPORTED = "JAX 0.10 to 0.12"


def changed(cause: object) -> Error:
    import jax

    fault = f"JAX {jax.__version__} has changed a private part that Fusewright uses ({cause})"
    return Error(f"{fault}; Fusewright works with {SUPPORTED}: run pip install 'jax<0.13', or upgrade Fusewright")


@contextlib.contextmanager
def leaning_on_jax() -> Iterator[None]:
    """Around code that runs none of the user's, where these errors can only mean that JAX is not as we know it."""
    try:
        yield
    except (ImportError, AttributeError, KeyError, TypeError) as error:
        raise changed(f"{type(error).__name__}: {error}") from error
