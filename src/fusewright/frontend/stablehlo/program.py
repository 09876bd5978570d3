"""From the functions of a file to a module."""

from __future__ import annotations

from collections.abc import Iterator

from fusewright.errors import Error, Place, Source
from fusewright.frontend.sharding import CONSTRAIN, DeclaredMesh
from fusewright.frontend.sharding.resolving import Resolve
from fusewright.frontend.stablehlo.locations import Locations
from fusewright.frontend.stablehlo.scope import Program, Scope
from fusewright.frontend.stablehlo.tree import SIGNATURE_SPANS, NamedError, Operation, Region
from fusewright.frontend.stablehlo.types import FunctionType, spell_all
from fusewright.ir.graph import limits
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.meshes import read_mesh
from fusewright.ir.graph.modules import Devices, Module
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.verifier import check_nesting


def translate_program(file: Region, locations: Locations, source: Source, resolve: Resolve) -> Module:
    name, body, devices = "", file, None
    program = Program(locations)
    functions: dict[str, Operation] = {}
    op = None
    try:
        if file.operations and file.operations[0].name == "builtin.module":
            op, *rest = file.operations
            if rest:
                raise rest[0].error(f"{rest[0].name} follows the module, but a file holds one module and nothing else")
            name, body, devices = op.attributes.string("sym_name", ""), _only_region(op), _devices(op)
        for op in body.operations:
            _declare(op, functions, program)
        program.function_names = list(functions)
        entry = _entry_name(functions, body)
        for each in _callees_first(entry, functions):
            op = functions[each]
            program.functions[each] = _function(each, op, program, is_entry=each == entry)
    except NamedError as error:
        raise Error(error.cause, error.place) from None
    except Error as error:
        assert op
        raise Error(f"{op.name} {error.cause}", error.place or op.place) from None
    module = Module(name or entry, program.functions[entry], devices)
    check_nesting(module)
    return resolve(module, program.meshes, source)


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


def _declare(op: Operation, functions: dict[str, Operation], program: Program) -> None:
    if op.name == "sdy.mesh":
        mesh = DeclaredMesh(read_mesh(op.attributes.string("mesh")), op.place)
        program.meshes[op.attributes.string("sym_name")] = mesh
    elif op.name != "func.func":
        raise Error("cannot stand here: a module holds functions, and other ops go inside a func.func")
    elif (first := functions.setdefault(name := op.attributes.string("sym_name"), op)) is not op:
        raise op.error(f"the function '@{name}' is defined twice: first on line {first.place.line}")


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


def _function(name: str, op: Operation, program: Program, is_entry: bool) -> Computation:
    region = _only_region(op)
    stated = op.attributes.of_type("function_type", FunctionType, "a function's type")
    if region.captures:
        raise Error(f"'@{name}' uses '{next(iter(region.captures)).name}' from outside it")
    scope = Scope(program, Instruction("results", op.name, Shape.tuple_of(()), (), {}, op.place))
    spans = op.attributes.listed(SIGNATURE_SPANS, Place, "absent") if is_entry and program.is_sharded else []
    results = scope.run(region, _constrained(scope, scope.parameters(region), spans))
    results = _constrained(scope, results, spans[len(region.parameters) :])
    for verb, declared, values, place in (
        ("takes", stated.inputs, region.parameters, op.place),
        ("returns", stated.results, region.operations[-1].operands, region.operations[-1].place),
    ):
        if (shapes := tuple(value.shape for value in values)) != declared:
            raise Error(f"'@{name}' {verb} {spell_all(shapes)}, but is declared with {spell_all(declared)}", place)
    return scope.finish(results, name)


def _constrained(scope: Scope, values: list[Instruction], spans: list[Place]) -> list[Instruction]:
    """Marks those of the entry's parameters or results that are written with a sharding."""
    values = list(values)
    for n, (value, span) in enumerate(zip(values, spans)):
        if "#sdy.sharding" in (text := span.source.text[span.offset : span.offset + span.length]):
            values[n] = scope.mark(CONSTRAIN, [value], value.shape, text)
            values[n].place = span
    return values
