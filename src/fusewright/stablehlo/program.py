"""From the functions of a file to a module."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fusewright.errors import Error
from fusewright.hlo.graph import Computation, Instruction, Module
from fusewright.hlo.shapes import Shape
from fusewright.hlo.verifier import check_nesting
from fusewright.stablehlo.locations import Locations
from fusewright.stablehlo.scope import Program, Scope
from fusewright.stablehlo.tree import NamedError, Operation, Region
from fusewright.stablehlo.types import FunctionType, spell_all

_SEVERAL_DEVICES = "programs for several devices are not supported"
_MESH_AXIS = re.compile(r'"\s*=\s*([0-9]+)')


def translate_program(file: Region, locations: Locations) -> Module:
    name, body = "", file
    functions: dict[str, Operation] = {}
    op = None
    try:
        if file.operations and file.operations[0].name == "builtin.module":
            op, *rest = file.operations
            if rest:
                raise rest[0].error(f"{rest[0].name} follows the module, but a file holds one module and nothing else")
            name, body = _open_module(op)
        for op in body.operations:
            _declare(op, functions)
        program = Program(locations)
        program.function_names = list(functions)
        entry = _entry_name(functions, body)
        for each in _callees_first(entry, functions):
            op = functions[each]
            program.functions[each] = _function(each, op, program)
    except NamedError as error:
        raise Error(error.cause, error.place) from None
    except Error as error:
        assert op
        raise Error(f"{op.name} {error.cause}", error.place or op.place) from None
    module = Module(name or entry, program.functions[entry])
    check_nesting(module)
    return module


def _only_region(op: Operation) -> Region:
    if len(op.regions) != 1:
        raise Error(f"needs 1 region, but has {len(op.regions)}")
    return op.regions[0]


def _open_module(module: Operation) -> tuple[str, Region]:
    for key in ("mhlo.num_partitions", "mhlo.num_replicas"):
        if (count := module.attributes.integer(key, 1)) > 1:
            raise Error(f"has {key} = {count}, but {_SEVERAL_DEVICES}", module.attributes.entries[key].place)
    return module.attributes.string("sym_name", ""), _only_region(module)


def _declare(op: Operation, functions: dict[str, Operation]) -> None:
    if op.name == "sdy.mesh":
        if any(size != "1" for size in _MESH_AXIS.findall(op.attributes.string("mesh"))):
            raise Error(f"has an axis of more than one device, but {_SEVERAL_DEVICES}")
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


def _function(name: str, op: Operation, program: Program) -> Computation:
    region = _only_region(op)
    stated = op.attributes.of_type("function_type", FunctionType, "a function's type")
    if region.captures:
        raise Error(f"'@{name}' uses '{next(iter(region.captures)).name}' from outside it")
    scope = Scope(program, Instruction("results", op.name, Shape.tuple_of(()), (), {}, op.place))
    results = scope.run(region, scope.parameters(region))
    for verb, declared, values, place in (
        ("takes", stated.inputs, region.parameters, op.place),
        ("returns", stated.results, region.operations[-1].operands, region.operations[-1].place),
    ):
        if (shapes := tuple(value.shape for value in values)) != declared:
            raise Error(f"'@{name}' {verb} {spell_all(shapes)}, but is declared with {spell_all(declared)}", place)
    return scope.finish(results, name)
