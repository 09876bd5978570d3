"""Options for a script that cannot pass any: from `FUSEWRIGHT_*` variables, and from JAX's `compiler_options`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any

from fusewright.api.targets import find_device
from fusewright.errors import Error, suggestion
from fusewright.options import Options

_PREFIX = "FUSEWRIGHT_"
# How the names of XLA's own options begin. They tune a compiler that does not run.
_XLAS = ("xla_", "exec_time_optimization_effort", "optimization_level", "memory_fitting_")
_TRUTHS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}


def _truth(text: str) -> Any:
    return _TRUTHS.get(text.lower(), text)


def _whole(text: str) -> Any:
    return int(text) if text.isdecimal() and len(text) < 20 else text


# How each is read from text. What cannot be read stays text, for `Options` to refuse. The target is first, since
# what the others may be depends on it.
_READERS: dict[str, Callable[[str], Any]] = {
    "target": str,
    "device": _whole,
    "arch": str,
    "threads": _whole,
    "max_unroll": _whole,
    "ftz": _truth,
    "contract": _truth,
    "tf32": _truth,
    "cache": _truth,
    "without": lambda text: text.replace(",", " ").split(),
}


def option_named(key: str) -> str | None:
    """A key of `compiler_options` is a variable's name, in either case, or the option's own."""
    return name if (name := key.upper().removeprefix(_PREFIX).lower()) in _READERS else None


def chosen_options(compiler_options: Iterable[tuple[str, Any]] = (), **given: Any) -> dict[str, Any]:
    """Keywords for `compile`. Those that are `given` come first, then `compiler_options`, and then the environment."""
    variables = {name: _PREFIX + name.upper() for name in _READERS}
    found = {name: (key, text) for name, key in variables.items() if (text := os.environ.get(key, "").strip())}
    for key, value in compiler_options:
        if name := option_named(key):
            found[name] = f"{key} in compiler_options", str(value)
        elif not key.startswith(_XLAS):
            raise Error(f"No such compile option: {key!r}{suggestion(key.upper(), variables.values())}")
    options = dict(given)
    for name, read in _READERS.items():
        if name in found and name not in given:
            origin, text = found[name]
            options[name] = read(text)
            try:
                _check(name, Options(**{key: options[key] for key in {"target", name} & options.keys()}))
            except Error as error:
                raise Error(f"{origin} cannot be {text!r}: {error.cause}") from None
    return options


def _check(name: str, options: Options) -> None:
    """What `Options` itself does not know."""
    device = find_device(options.target, options.device)
    if name == "arch" and options.target != "interpreter":
        device.backend(options)
    elif name == "without":
        from fusewright.passes.driver import left_out

        left_out(options.without)
