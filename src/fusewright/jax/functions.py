"""What `fusewright.jit` returns: it finds the code for each call's signature, and compiles that if it is new."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from types import MethodType
from typing import Any

import jax
import numpy as np
from numpy import ndarray

from fusewright.api.ranks import expect_ranks
from fusewright.api.targets import check_target
from fusewright.errors import Error, suggestion
from fusewright.jax import arrays, internals
from fusewright.jax.compiled import Compiled
from fusewright.jax.internals import (
    ArrayImpl,
    abstractify,
    current_mesh,
    debug_infs,
    debug_nans,
    disable_jit,
    is_outside_transformations,
    kind,
    parse_arguments,
    pytrees,
    tracing_config,
)
from fusewright.jax.lowering import lower, settings_for
from fusewright.jax.settings import chosen_options, option_named
from fusewright.options import Options

_MAX_SIGNATURES = 4096
_JAX_SETTINGS = (
    "static_argnums",
    "static_argnames",
    "donate_argnums",
    "donate_argnames",
    "keep_unused",
    "inline",
    "in_shardings",
    "out_shardings",
    "compiler_options",
)


@dataclasses.dataclass(slots=True)
class _Known:
    """What has been compiled under one of JAX's configurations, with one mesh."""

    config: tuple[Any, ...]
    mesh: Any
    programs: dict[tuple[Any, ...], Compiled] = dataclasses.field(default_factory=dict)
    # Functions of the leaves, by their kinds. The structure comes first, unless the arguments are themselves leaves.
    calls: dict[tuple[Any, ...], Callable[..., Any]] = dataclasses.field(default_factory=dict)
    latest: tuple[Any, Any] = None, None  # of those, since JAX's shardings are slow to hash

    def find(self, key: tuple[Any, ...]) -> Callable[..., Any] | None:
        if call := self.calls.get(key):
            self.latest = key, call
        return call

    def forget_oldest(self) -> None:
        for table in (self.programs, self.calls):
            for key in list(table)[:-_MAX_SIGNATURES]:
                del table[key]


class Jitted:
    def __init__(self, function: Callable[..., Any], settings: Mapping[str, Any]) -> None:
        # A function that is itself jitted has attributes that are not ours to copy.
        functools.update_wrapper(self, function, updated=())
        self._function, self._settings = function, settings
        self._has_shards = expect_ranks(settings.get("comm"))  # first, so that a mistake below ends the job
        for_jax, self._options = _split(settings)
        self._by_jax: Any = jax.jit(function, **for_jax)
        self._static_numbers, self._static_names = internals.static_arguments(self._by_jax)
        self._has_no_static = not (self._static_numbers or self._static_names)
        self._donates = any(for_jax.get(name) is not None for name in ("donate_argnums", "donate_argnames"))
        self._compiling = threading.RLock()
        self.cache_clear()
        internals.register_cache(self, "fusewright.jit")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not is_outside_transformations() or disable_jit.value:
            return self._left_to_jax()(*args, **kwargs)
        known = self._latest
        if known.config != tracing_config() or known.mesh is not current_mesh():  # much quicker than hashing them
            known = self._known_for_config()
        is_checked = debug_nans.value or debug_infs.value
        plain = None
        if not kwargs and not is_checked:
            kinds: list[Any] = []
            for x in args:  # a comprehension is a call of its own before Python 3.12
                if type(x) is ndarray:
                    kinds.append((x.shape, x.dtype))
                else:
                    kinds.append(kind(x) if type(x) is ArrayImpl else self._has_no_static and arrays.scalar_kind(x))
            plain = tuple(kinds)
            latest, call = known.latest
            if plain == latest or (call := known.find(plain)):
                return call(*args)
        structure, leaves = self._parse(args, kwargs)
        try:
            key = (structure, *[kind(x) if type(x) is ArrayImpl else arrays.kind_of(x) for x in leaves])
        except (TypeError, OverflowError):
            self._by_jax.trace(*args, **kwargs)  # whose error names the argument
            raise
        latest, call = known.latest
        if is_checked or not (key == latest or (call := known.find(key))):
            if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
                return self._left_to_jax()(*args, **kwargs)
            program = self.compile(*args, **kwargs)
            if is_checked:
                return self._run_checked(program, leaves, args, kwargs)
            known.forget_oldest()
            call = known.calls[plain if plain is not None and all(plain) else key] = program.caller(leaves)
        return call(*leaves)

    def compile(self, /, *args: Any, **kwargs: Any) -> Compiled:
        """The executable for such arguments, which may be `jax.ShapeDtypeStruct`s. Calls use the same one."""
        structure, leaves = self._parse(args, kwargs)
        leaf_types = [abstractify(leaf) for leaf in leaves]
        # NumPy's arrays are never written, so code that overwrites its arguments would need copies of them.
        spares = self._donates and arrays.are_all_numpy(leaves)
        key, known = (structure, spares, *leaf_types, *map(_spread, leaves)), self._known_for_config()
        with self._compiling:
            if (program := known.programs.get(key)) is None:
                known.forget_oldest()
                with self._on_every_rank():
                    lowering = lower(self._trace(args, kwargs), self._options)
                if spares:
                    lowering = lowering._replace(donated=[])
                program = known.programs[key] = Compiled(lowering, leaf_types, self._options)
        return program

    def trace(self, /, *args: Any, **kwargs: Any) -> _Stage:
        def compile(more: Mapping[str, Any] | None) -> Compiled:
            merged = {**(self._settings.get("compiler_options") or {}), **(more or {})}
            jitted = Jitted(self._function, {**self._settings, "compiler_options": merged}) if more else self
            return jitted.compile(*args, **kwargs)

        return _Stage(self._trace(args, kwargs), compile)

    def lower(self, /, *args: Any, **kwargs: Any) -> _Stage:
        return self.trace(*args, **kwargs).lower(**settings_for(self._options))

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._left_to_jax().eval_shape(*args, **kwargs)

    def clear_cache(self) -> None:
        self._by_jax.clear_cache()
        self.cache_clear()

    def cache_clear(self) -> None:
        """`jax.clear_caches` calls this."""
        self._by_config: dict[tuple[Any, ...], _Known] = {}
        self._latest = _Known((), None)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Jitted, (self._function, self._settings)

    def __repr__(self) -> str:
        return f"<fusewright.jit of {self._function!r}>"

    def _left_to_jax(self) -> Any:
        if self._has_shards:
            cause = "a function with comm= takes shards, which JAX would take for whole arrays"
            refused = "it cannot be transformed, jitted again, or used with eval_shape or disable_jit"
            raise Error(f"{cause}, so {refused}; put jax.grad and the like inside the function")
        return self._by_jax

    def _known_for_config(self) -> _Known:
        config, mesh = tracing_config(), current_mesh()
        known = self._latest = self._by_config.setdefault((config, mesh), _Known(config, mesh))
        known.mesh = mesh  # which may be another, equal object
        return known

    def _parse(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, list[Any]]:
        """A key for the static arguments and the others' structure, and those others' leaves."""
        values, names = (tuple(kwargs.values()), tuple(kwargs)) if kwargs else ((), ())
        return parse_arguments(args, values, names, self._static_numbers, self._static_names, pytrees)

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (comm := self._options.get("comm")) is not None:
            from fusewright.jax import sharded

            def call(*leaves: Any) -> Any:
                new_args, new_kwargs = self._with_leaves(args, kwargs, leaves)
                return self._function(*new_args, **new_kwargs)

            shards = [abstractify(leaf) for leaf in self._parse(args, kwargs)[1]]
            static = {n % len(args) for n in self._static_numbers if args}
            dynamic = tuple(arg for n, arg in enumerate(args) if n not in static)
            stated = sharded.stated_shardings(self._settings.get("in_shardings"), dynamic)
            args, kwargs = self._with_leaves(args, kwargs, sharded.whole_arguments(call, shards, stated, comm))
        return self._by_jax.trace(*args, **kwargs)

    def _with_leaves(self, args: tuple[Any, ...], kwargs: dict[str, Any], leaves: Sequence[Any]) -> tuple[Any, Any]:
        """The same static arguments, and the others with these leaves."""
        static = {*self._static_names, *(n if n >= 0 else n + len(args) for n in self._static_numbers)}
        given: dict[Any, Any] = {**dict(enumerate(args)), **dict(sorted(kwargs.items()))}
        dynamic = [name for name in given if name not in static]
        given.update(zip(dynamic, pytrees.flatten([given[name] for name in dynamic])[1].unflatten(leaves)))
        return tuple(given[n] for n in range(len(args))), {name: given[name] for name in kwargs}

    def _on_every_rank(self) -> contextlib.AbstractContextManager[Any]:
        if (comm := self._options.get("comm")) is None:
            return contextlib.nullcontext()
        from fusewright.jax import sharded

        return sharded.on_every_rank(comm)

    def _run_checked(self, program: Compiled, leaves: list[Any], args: Any, kwargs: Any) -> Any:
        """As JAX does, run the function again op by op, so that the error comes from the op at fault."""
        result = program.caller(leaves, keep_donated=True)(*leaves)
        floats = [x for x in jax.tree.leaves(result) if jax.numpy.issubdtype(x.dtype, np.inexact)]
        for wanted, test, what in ((debug_nans, np.isnan, "nan"), (debug_infs, np.isinf, "inf")):
            if wanted.value and any(test(np.asarray(x)).any() for x in floats):
                if not self._has_shards:
                    on_device = [x if isinstance(x, jax.Ref) else jax.numpy.asarray(x) for x in leaves]
                    args, kwargs = self._with_leaves(args, kwargs, on_device)
                    self._function(*args, **kwargs)
                raise FloatingPointError(f"invalid value ({what}) encountered in {self!r}")
        return result


class _Stage:
    """JAX's `Traced` or `Lowered`, except that what it compiles to is ours and not XLA's."""

    def __init__(self, stage: Any, compile: Callable[[Mapping[str, Any] | None], Compiled]) -> None:
        self._stage, self._compile = stage, compile

    def compile(self, compiler_options: Mapping[str, Any] | None = None) -> Compiled:
        return self._compile(compiler_options)

    def lower(self, **settings: Any) -> _Stage:
        return _Stage(self._stage.lower(**settings), self._compile)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stage"), name)  # which a copy lacks at first


def _spread(leaf: Any) -> Any:
    """Its sharding, if it is on several devices."""
    sharding = getattr(leaf, "sharding", None)
    return sharding if isinstance(sharding, jax.sharding.Sharding) and sharding.num_devices > 1 else None


def _split(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those for `jax.jit`, and our options, which are checked here so that a mistake shows before the first call."""
    known = [*_JAX_SETTINGS, *(field.name for field in dataclasses.fields(Options)), "comm"]
    for name in settings:
        if name not in known:
            raise Error(f"unknown option {name!r}{suggestion(name, known)}")
    for_jax = {name: value for name, value in settings.items() if name in _JAX_SETTINGS}
    options = {name: value for name, value in settings.items() if name not in _JAX_SETTINGS}
    checked = Options(**{name: value for name, value in options.items() if name != "comm"})
    check_target(checked.target)
    compiler_options = for_jax.pop("compiler_options", None) or {}
    options = chosen_options(compiler_options.items(), **options)
    if xlas := {key: value for key, value in compiler_options.items() if not option_named(key)}:
        for_jax["compiler_options"] = xlas
    if options.pop("donate", None) is not None and checked.donate:
        if for_jax.get("donate_argnums") is not None:
            raise Error("donate and donate_argnums mean the same, so give only one of them")
        for_jax["donate_argnums"] = checked.donate
    return for_jax, options
