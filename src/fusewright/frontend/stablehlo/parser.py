"""MLIR's text to a tree of ops, with each use of a value resolved and its stated type checked."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from fusewright.errors import Error, Place, Source, suggestion
from fusewright.frontend.stablehlo.attributes import Symbol
from fusewright.frontend.stablehlo.locations import Locations, read_pretty_location
from fusewright.frontend.stablehlo.tree import RETURNS, NamedError, Operation, Parameter, Region, Value
from fusewright.frontend.stablehlo.types import FunctionType, spell
from fusewright.frontend.stablehlo.values import IDENTIFIER, STRING, ValueReader, unquote
from fusewright.ir.graph import limits
from fusewright.ir.graph.scanner import GAP, Token
from fusewright.ir.graph.shapes import Shape

_VALUE = r"%[\w$.\-]++"
_NAME = Token(f"({_VALUE})")
_RESULT = Token(rf"({_VALUE})(?:{GAP}:{GAP}([0-9]{{1,7}}))?{GAP}([,=])")
_USE = Token(rf"(({_VALUE})(?:#([0-9]{{1,7}}))?)")
_NEXT_USE = Token(rf",{GAP}(({_VALUE})(?:#([0-9]{{1,7}}))?)")
_OP_NAME = Token(rf"({IDENTIFIER}|{STRING})")
_LOCATION = Token(rf"loc{GAP}\((?:(#[\w$.\-]++)\))?")
_ALIAS = Token(rf"([#!][\w$.\-]++){GAP}=")
_LOCATION_ALIAS = re.compile(r"#loc[0-9]*")
_BLOCK = Token(r"(\^[\w$.\-]++)")
_RESOURCES = Token(r"\{-#[\s\S]*?#-\}")
_CLOSING = Token(r"\}")
# The rest of a line, if it is all the op's types. Most have been seen before, and then cost a dictionary look-up.
_COMPACT_SIGNATURE = Token(r":((?: (?!loc\()[\w<>(),\-]++)++)(?= loc\(|\s*+[\w%}\"])")
# An op that has its line to itself, and whatever differs between two that are otherwise spelt alike.
_LINE = Token(rf"({_VALUE})(?::([0-9]{{1,7}}))? = ([^\n]{{1,1000}}+)(?=\n\s*+(?!loc)[\w%}}\"])")
_USES = re.compile(rf"({_VALUE})(?:#([0-9]{{1,7}}))?")
_LAST_LOCATION = re.compile(r" loc\((#[\w$.\-]++)\)$")

_SHORT_NAMES = {"module": "builtin.module", "return": "func.return", "call": "func.call"}
_STRUCTURE = ("builtin.module", "func.func", "sdy.mesh", *RETURNS)
_REFUSED = {
    "stablehlo.set_dimension_size": "sizes that depend on values are not supported",
    **dict.fromkeys(
        ("stablehlo.uniform_quantize", "stablehlo.uniform_dequantize"), "quantized types are not supported"
    ),
    **dict.fromkeys(("stablehlo.send", "stablehlo.recv"), "transfers to the host or another device are not supported"),
}
_OP_OR_END = "an op, or '}' to close the region"
_DEEPEST_REGION = limits.MAX_NESTING + 3  # inside the file, a module and a function

Form = Callable[["Parser", Operation], Sequence[Shape]]  # reads what follows an op's name; gives its results' types


class Signature(NamedTuple):
    inputs: tuple[Shape, ...]
    results: tuple[Shape, ...] | None  # None if there is no arrow, and the op's form says what the list means


class Parser(ValueReader):
    def __init__(self, source: Source, known_ops: Collection[str], short_form: Form) -> None:
        super().__init__(source)
        self._short_form = short_form
        self.locations = Locations()
        self._known_ops = known_ops
        self._regions: list[Region] = []
        self._names: list[dict[str, list[Value]]] = []  # for each open region
        self._signatures: dict[str, Signature] = {}
        self._models: dict[
            tuple[object, ...], tuple[Operation, list[Symbol]]
        ] = {}  # with the functions that each names

    def file(self) -> Region:
        with self._open_region(()) as region:
            while not self.at_end():
                if alias := self.match(_ALIAS):
                    self._define(alias[1])
                elif not self.match(_RESOURCES):
                    region.operations.append(self._operation("a module or a function"))
        return region

    def _define(self, alias: str) -> None:
        if alias[0] == "!":
            self.named_types[alias] = self.type()
        elif self.sees(_LOCATION) or _LOCATION_ALIAS.fullmatch(alias):
            self.locations.define(alias, self.location())
        else:
            self.named_values[alias] = self.entry().value

    def location(self) -> str:
        """What is inside a `loc(...)`, if there is one here."""
        found = self.match(_LOCATION)
        return (found[1] or self.skip_brackets()) if found else read_pretty_location(self)

    @contextmanager
    def _open_region(self, parameters: Sequence[Parameter]) -> Iterator[Region]:
        region = Region(Place(self.source, max(0, self.position - 1)))
        if len(self._regions) == _DEEPEST_REGION:
            cause = f"loops, branches and reducers nest deeper than the limit of {limits.MAX_NESTING}"
            raise Error(cause, region.place)
        self._regions.append(region)
        self._names.append({})
        region.parameters = [self._bind(name, place, (shape,))[0] for name, place, shape in parameters]
        yield region
        self._regions.pop()
        self._names.pop()

    def region(self, parameters: Sequence[Parameter] = ()) -> Region:
        """With no parameters given, its block may declare some."""
        self.expect("{", "'{' to open a region")
        if not parameters and self.match(_BLOCK):
            parameters = self.items(self.parameter, ")") if self.accept("(") else ()
            self.expect(":")
        with self._open_region(parameters) as region:
            while (line := _LINE.match(self.text, self.position)) or not self.match(_CLOSING):
                region.operations.append(self._line(line) if line else self._operation(_OP_OR_END))
        return region

    def applying(self, name: str, place: Place, shape: Shape) -> Region:
        """The region that `applies` and an op's name stand for."""
        if name not in self._known_ops:
            raise Error(self._why_unknown(name), place)
        with self._open_region([Parameter("%lhs", place, shape), Parameter("%rhs", place, shape)]) as region:
            region.operations = applied, returned = [
                Operation(name, "", place),
                Operation("stablehlo.return", "", place),
            ]
            applied.operands = region.parameters
            applied.results = returned.operands = self._bind("%result", place, [shape])
        return region

    def name(self) -> tuple[str, Place]:
        found = self.require(_NAME, "a name that starts with %")
        return found[1], self.place(found)

    def parameter(self) -> Parameter:
        name, place = self.name()
        self.expect(":", "':' and the parameter's type")
        shape = self.type()
        if self.accept("{"):
            self.skip_brackets()
        self.location()
        return Parameter(name, place, shape)

    def _bind(self, name: str, place: Place, shapes: Sequence[Shape]) -> list[Value]:
        names, depth = self._names[-1], len(self._names) - 1
        if earlier := names.get(name):
            raise Error(f"'{name}' is defined twice: first on line {earlier[0].place.line}", place)
        values = names[name] = [Value(name, shape, place, depth) for shape in shapes]
        return values

    def _line(self, line: re.Match[str]) -> Operation:
        """Most ops are spelt like an earlier one, but for their values' names and their location. Those copy it."""
        label, count, spelt = line.groups()
        location = _LAST_LOCATION.search(spelt) if spelt[-1] == ")" else None
        parts = _USES.split(spelt[: location.start()] if location else spelt)
        key, uses = (count, not location, *parts[::3]), list(zip(parts[1::3], parts[2::3]))
        model, symbols = self._models.get(key) or (None, [])
        operands = self._operands_like(model, uses) if model else None
        if model is None or operands is None:
            first_symbol, op = len(self.symbols), self._operation(_OP_OR_END)
            is_closed = not any(region.captures for region in op.regions)
            if self.position == line.end() and is_closed and self._operands_like(op, uses) == op.operands:
                self._models[key] = op, self.symbols[first_symbol:]
            return op
        self.position = line.end()
        self.symbols += symbols
        op = Operation(model.name, label, Place(self.source, line.start(3), model.place.length), model)
        op.operands, op.location = operands, location[1] if location else model.location
        op.results = self._bind(label, self.place(line), [value.shape for value in model.results])
        return op

    def _operands_like(self, model: Operation, uses: list[tuple[str, str | None]]) -> list[Value] | None:
        """Those values, if there are such, and they have the types of the model's operands."""
        if len(uses) != len(model.operands):
            return None
        values = []
        for (name, number), wanted in zip(uses, model.operands):
            value = self._find(name, int(number or 0))
            if value is None or (value.shape is not wanted.shape and value.shape != wanted.shape):
                return None
            values.append(value)
        return values

    def _operation(self, wanted: str) -> Operation:
        names: list[tuple[str, Place, int]] = []
        while found := self.match(_RESULT):
            names.append((found[1], self.place(found), int(found[2] or 1)))
            if found[3] == "=":
                break
        else:
            if names or self.sees(_NAME):
                raise Error(
                    f"expected '=' after the name of the result '{self.name()[0]}'", self.place_from(self.position - 1)
                )
            if block := self.match(_BLOCK):
                raise Error("a region with several blocks is not supported", self.place(block))
        found = self.require(_OP_NAME, "the name of an op" if names else wanted)
        name = unquote(found[1])
        op = Operation(_SHORT_NAMES.get(name, name), names[0][0] if names else "", self.place(found))
        first_symbol = len(self.symbols)
        try:
            if op.name not in self._known_ops and op.name not in _STRUCTURE:
                raise Error(self._why_unknown(op.name))
            shapes = self._generic_form(op) if found[1][0] == '"' else self._short_form(self, op)
            op.location = self.location()
            if names and (named := sum(count for _, _, count in names)) != len(shapes):
                raise Error(
                    f"{op.name} has {len(shapes)} result{'s' * (len(shapes) != 1)}, but names are given to {named}"
                )
        except NamedError:
            raise
        except Error as error:
            raise op.error(error.cause, error.place) from None
        for name, place, count in names:
            op.results += self._bind(name, place, shapes[len(op.results) : len(op.results) + count])
        op.results += [Value("", shape, op.place, 0) for shape in shapes[len(op.results) :]]
        if op.name == "func.func":
            op.symbols = self.symbols[first_symbol:]
        return op

    def _why_unknown(self, name: str) -> str:
        dialect, dot, short = name.partition(".")
        if name in _REFUSED:
            return f"{_REFUSED[name]}, and {name} needs them"
        if dialect in ("mhlo", "vhlo"):
            return f"'{name}' is in the {dialect} dialect; convert the program to StableHLO"
        hint = suggestion(name if dot else f"stablehlo.{name}", [*self._known_ops, *_STRUCTURE])
        if (
            dot
            and short
            and dialect not in ("stablehlo", "chlo", "func", "sdy")
            and not suggestion(dialect, ["stablehlo"])
        ):
            return f"the op '{name}' is not supported: only StableHLO and CHLO are"
        return f"unknown op '{name}'{hint}"

    def _generic_form(self, op: Operation) -> Sequence[Shape]:
        self.expect("(", "'(' and the operands")
        op.operands = self.items(self.operand, ")")
        if self.accept("<"):
            self.expect("{")
            self.entries(op.attributes, "}", is_inherent=True)
            self.expect(">")
        if self.accept("("):
            op.regions = self.items(self.region, ")")
        self.dictionary(op)
        self.expect(":", "':' and the op's types")
        return self.checked(op, self.function_type())

    def dictionary(self, op: Operation) -> None:
        """The attributes in braces, if there are any."""
        if self.accept("{"):
            self.entries(op.attributes, "}", is_inherent=False)

    def operand(self) -> Value:
        found = self.require(_USE, "an operand, as %name")
        return self._resolve(found[2], found[3], found.start(1))

    def operands(self) -> list[Value]:
        """Any number, with commas. A comma that leads to something else is left."""
        values, found = [], self.match(_USE)
        while found:
            values.append(self._resolve(found[2], found[3], found.start(1)))
            found = self.match(_NEXT_USE)
        return values

    def _resolve(self, name: str, number: str | None, start: int) -> Value:
        if value := self._find(name, int(number or 0)):
            return value
        if values := next((names[name] for names in reversed(self._names) if names.get(name)), None):
            cause = f"has {len(values)} results, so there is no #{int(number or 0)}"
        elif f"{name} =" in self.text[self.position :].partition("func.func")[0]:
            cause = "is used before it is defined"
        else:
            visible = [known for names in self._names for known in names]
            cause = f"is not defined here{'' if name[1:].isdigit() else suggestion(name, visible)}"
        raise Error(f"'{name}' {cause}", self.place_from(start))

    def _find(self, name: str, index: int) -> Value | None:
        """The regions inside the value's own note that they use it."""
        for names in reversed(self._names):
            if values := names.get(name):
                if index >= len(values):
                    return None
                value = values[index]
                for region in self._regions[value.depth + 1 :]:
                    region.captures[value] = None
                return value
        return None

    def signature(self) -> Signature:
        """A colon, and a function's type or a list of types."""
        compact = _COMPACT_SIGNATURE.match(self.text, self.position)
        if compact and (known := self._signatures.get(compact[1])):
            self.position = compact.end()
            return known
        self.expect(":", "':' and the op's types")
        if self.text.startswith("(", self.next_start()):
            signature = Signature(*self.function_type())
        else:
            signature = Signature(self.types(), self.result_types() if self.accept("->") else None)
        if compact and compact.end() == self.position:
            self._signatures[compact[1]] = signature
        return signature

    def checked(self, op: Operation, stated: FunctionType) -> Sequence[Shape]:
        """The results' types, once the operands are known to have theirs."""
        if len(stated.inputs) != len(op.operands):
            raise Error(f"{op.name} has {len(op.operands)} operands, but types are given for {len(stated.inputs)}")
        for operand, shape in zip(op.operands, stated.inputs):
            if operand.shape is not shape and operand.shape != shape:
                cause = f"the operand '{operand.name}' of {op.name} is written as {spell(shape)}"
                raise Error(f"{cause}, but is {spell(operand.shape)}")
        return stated.results
