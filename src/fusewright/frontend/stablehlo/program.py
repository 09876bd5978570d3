"""From the functions of a file to a module."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from fusewright.errors import Error, Place, suggestion
from fusewright.frontend.sharding import CONSTRAIN, DeclaredMesh
from fusewright.frontend.sharding.resolving import Resolve
from fusewright.frontend.stablehlo.attributes import Symbol
from fusewright.frontend.stablehlo.folding import sizes_in
from fusewright.frontend.stablehlo.locations import Locations
from fusewright.frontend.stablehlo.scope import Program, Scope
from fusewright.frontend.stablehlo.tree import SIGNATURE_SPANS, NamedError, Operation, Region
from fusewright.frontend.stablehlo.types import FunctionType, fits, is_symbolic, spell, spell_all
from fusewright.ir.graph import limits
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.meshes import read_mesh
from fusewright.ir.graph.modules import Devices, Module
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.verifier import check_nesting

_MOST_VERSIONS = 100_000


class Template:
    """What a file declares. Its functions are translated afresh for each module that is made of it."""

    def __init__(self, file: Region, locations: Locations, has_symbolic_sizes: bool) -> None:
        self.locations = locations
        self.is_symbolic = has_symbolic_sizes
        self.functions: dict[str, Operation] = {}
        self.meshes: dict[str, DeclaredMesh] = {}
        self._devices: Devices | None = None
        name, body = "", file
        if file.operations and file.operations[0].name == "builtin.module":
            op, *rest = file.operations
            if rest:
                raise rest[0].error(f"{rest[0].name} follows the module, but a file holds one module and nothing else")
            with _blaming(op):
                name, body, self._devices = op.attributes.string("sym_name", ""), _only_region(op), _devices(op)
        for op in body.operations:
            with _blaming(op):
                self._declare(op)
        self._entry = _entry_name(self.functions, body)
        self._order = list(_callees_first(self._entry, self.functions))
        self.name = name or self._entry
        with _blaming(self.functions[self._entry]):
            self.parameters = _only_region(self.functions[self._entry]).parameters
        for value in self.parameters if has_symbolic_sizes else ():
            if value.shape.is_tuple and is_symbolic(value.shape):
                raise Error("a parameter that is a tuple cannot have symbolic sizes; pass its parts", value.place)

    @property
    def needs_sizes(self) -> bool:
        return any(is_symbolic(value.shape) for value in self.parameters)

    def shapes_with(self, dims: Iterable[Sequence[int]]) -> tuple[Shape, ...]:
        """The parameters' shapes, given the sizes of each that has symbolic ones."""
        shapes, given = [value.shape for value in self.parameters], iter(dims)
        for n, value in enumerate(self.parameters):
            if is_symbolic(value.shape):
                shapes[n] = shape = Shape(value.shape.dtype, map(int, next(given)))
                where = f"parameter {n} ('{value.name[1:]}')"
                if min(shape.dims, default=0) < 0 or not fits(shape, value.shape):
                    raise Error(f"{where} must be {spell(value.shape)}, but got the sizes {list(shape.dims)}")
                try:
                    limits.check_shape(shape)
                except Error as error:
                    raise Error(f"{where} {error.cause}") from None
        return tuple(shapes)

    def _declare(self, op: Operation) -> None:
        if op.name == "sdy.mesh":
            mesh = DeclaredMesh(read_mesh(op.attributes.string("mesh")), op.place)
            self.meshes[op.attributes.string("sym_name")] = mesh
        elif op.name != "func.func":
            raise Error("cannot stand here: a module holds functions, and other ops go inside a func.func")
        elif (first := self.functions.setdefault(name := op.attributes.string("sym_name"), op)) is not op:
            raise op.error(f"the function '@{name}' is defined twice: first on line {first.place.line}")

    def module(self, resolve: Resolve, shapes: Sequence[Shape] | None = None) -> Module:
        """`shapes` are the parameters', which a program with symbolic sizes needs."""
        entry, translation = self.functions[self._entry], _Translation(self)
        for value in self.parameters if shapes is None else ():
            if is_symbolic(value.shape):
                cause = f"the parameter '{value.name}' is {spell(value.shape)}, and here its sizes must be fixed"
                raise Error(f"{cause}; `compile` takes symbolic sizes from text or a file, with no `comm`", value.place)
        try:
            # With no sizes to wait for, callees come first, so that calls may nest to any depth.
            for name in () if self.is_symbolic else self._order[:-1]:
                translation.function(Symbol(name, entry.place))
            module = Module(self.name, translation.translate(self._entry, shapes, is_entry=True), self._devices)
        except NamedError as error:
            raise Error(error.cause, error.place) from None
        except RecursionError:
            raise Error("calls nest too deep for a program with symbolic sizes", entry.place) from None
        check_nesting(module)
        return resolve(module, self.meshes, entry.place.source)


class _Translation(Program):
    def __init__(self, template: Template) -> None:
        super().__init__(template.locations, template.meshes, template.is_symbolic)
        self._functions = template.functions
        self._versions: dict[object, Computation] = {}

    def function(self, symbol: Symbol, arguments: Sequence[Instruction] | None = None) -> Computation:
        if symbol.name not in self._functions:
            hint = suggestion(symbol.name, self._functions)
            raise Error(f"names the function '@{symbol.name}', which is not defined{hint}", symbol.place)
        shapes = tuple(x.shape.logical() for x in arguments) if self.is_symbolic and arguments is not None else None
        sizes = [sizes_in(x) for x in arguments] if shapes and arguments else []
        key = symbol.name, shapes, *(None if value is None else value.tobytes() for value in sizes)
        if key not in self._versions:
            if self.is_symbolic and len(self._versions) > _MOST_VERSIONS:
                raise Error(f"needs more than {_MOST_VERSIONS:,} versions of functions, for different sizes")
            self._versions[key] = self.translate(symbol.name, shapes, sizes)
        return self._versions[key]

    def translate(
        self, name: str, shapes: Sequence[Shape] | None, sizes: Sequence[np.ndarray | None] = (), is_entry: bool = False
    ) -> Computation:
        """`sizes` has the values of those arguments that are known."""
        op = self._functions[name]
        with _blaming(op):
            region = _only_region(op)
            stated = op.attributes.of_type("function_type", FunctionType, "a function's type")
            if region.captures:
                raise Error(f"'@{name}' uses '{next(iter(region.captures)).name}' from outside it")
            scope = Scope(self, Instruction("results", op.name, Shape.tuple_of(()), (), {}, op.place))
            spans = op.attributes.listed(SIGNATURE_SPANS, Place, "absent") if is_entry and self.is_sharded else []
            arguments = scope.parameters(region, shapes)
            for n, value in enumerate(sizes):
                if value is not None:
                    arguments[n] = scope.add("constant", shape=arguments[n].shape, value=value)
            results = scope.run(region, _constrained(scope, arguments, spans))
            results = _constrained(scope, results, spans[len(region.parameters) :])
            for verb, declared, values, place in (
                ("takes", stated.inputs, region.parameters, op.place),
                ("returns", stated.results, region.operations[-1].operands, region.operations[-1].place),
            ):
                if (found := tuple(value.shape for value in values)) != declared:
                    cause = f"'@{name}' {verb} {spell_all(found)}, but is declared with {spell_all(declared)}"
                    raise Error(cause, place)
            return scope.finish(results, name)


@contextmanager
def _blaming(op: Operation) -> Iterator[None]:
    try:
        yield
    except NamedError:
        raise
    except Error as error:
        raise NamedError(f"{op.name} {error.cause}", error.place or op.place) from None


def _only_region(op: Operation) -> Region:
    if len(op.regions) != 1:
        raise Error(f"needs 1 region, but has {len(op.regions)}")
    return op.regions[0]


def _devices(module: Operation) -> Devices | None:
    """JAX writes counts of 1 whatever the size of an abstract mesh, so those say nothing."""
    counts, place = [], None
    for key in ("mhlo.num_replicas", "mhlo.num_partitions"):
        counts.append(module.attributes.integer(key, 1))
        limits.check_devices(counts[-1])
        if counts[-1] > 1:
            place = module.attributes.entries[key].place
    return Devices(counts[0], counts[1], place) if place else None


def _entry_name(functions: dict[str, Operation], body: Region) -> str:
    if "main" in functions:
        return "main"
    public = [name for name, op in functions.items() if op.attributes.string("sym_visibility", "public") == "public"]
    if len(public) != 1:
        found = f"its public functions are {', '.join(f'@{name}' for name in public)}" if public else "none is public"
        raise NamedError(
            f"the program needs a function named @main, or just one public function, but {found}", body.place
        )
    return public[0]


def _callees_first(entry: str, functions: dict[str, Operation]) -> Iterator[str]:
    is_open = {entry: True}
    path = [(entry, iter(functions[entry].symbols))]
    while path:
        symbol = next(path[-1][1], None)
        if symbol is None:
            is_open[name := path.pop()[0]] = False
            yield name
        elif is_open.get(symbol.name):
            raise NamedError(
                f"the function '@{symbol.name}' calls itself, and recursion is not supported", symbol.place
            )
        elif symbol.name in functions and symbol.name not in is_open:
            is_open[symbol.name] = True
            path.append((symbol.name, iter(functions[symbol.name].symbols)))


def _constrained(scope: Scope, values: list[Instruction], spans: list[Place]) -> list[Instruction]:
    """Marks those of the entry's parameters or results that are written with a sharding."""
    values = list(values)
    for n, (value, span) in enumerate(zip(values, spans)):
        if "#sdy.sharding" in (text := span.source.text[span.offset : span.offset + span.length]):
            values[n] = scope.mark(CONSTRAIN, [value], value.shape, text)
            values[n].place = span
    return values
