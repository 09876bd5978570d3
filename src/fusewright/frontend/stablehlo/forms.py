"""The short spellings of ops. Each reads what follows the op's name, and returns the types of its results."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from fusewright.deferring import pattern
from fusewright.errors import Error, Place
from fusewright.frontend.stablehlo.attributes import Attributes, Entry
from fusewright.frontend.stablehlo.parser import Form, Parser
from fusewright.frontend.stablehlo.tree import RETURNS, SIGNATURE_SPANS, Operation, Parameter, Value
from fusewright.frontend.stablehlo.types import FunctionType
from fusewright.frontend.stablehlo.values import QUOTED, SYMBOL, unquote
from fusewright.ir.graph.dtypes import BY_NUMPY
from fusewright.ir.graph.scanner import GAP, Token
from fusewright.ir.graph.shapes import Shape

_FORMS: dict[str, Form] = {}

_KEYWORD = Token(rf"(?:,{GAP})?([a-z_]++){GAP}=")
_MORE_OPERANDS = Token(rf",{GAP}\[")
_TIMES = Token(r"x(?=\s*+\[)")
_ATTRIBUTES = Token(r"attributes\b")
_VISIBILITY = Token(r"(public|private|nested)\b")
_FLOAT_FORMAT = pattern(r"e([0-9]{1,9})m([0-9]{1,9})")
_SHARDING_DETAIL = Token(rf"(?:(\w++){GAP}=|\w++|,|([<\[{{]))")

# The attribute that a keyword stands for, where that is another name.
_KEYWORDS = {
    "stablehlo.broadcast": {"sizes": "broadcast_sizes"},
    "stablehlo.broadcast_in_dim": {"dims": "broadcast_dimensions"},
    "stablehlo.concatenate": {"dim": "dimension"},
    "stablehlo.convolution": {
        "stride": "window_strides",
        "pad": "padding",
        "lhs_dilate": "lhs_dilation",
        "rhs_dilate": "rhs_dilation",
        "reverse": "window_reversal",
    },
    "stablehlo.dot": {"precision": "precision_config"},
    "stablehlo.dot_general": {"precision": "precision_config"},
    "stablehlo.dynamic_broadcast_in_dim": {"dims": "broadcast_dimensions"},
    "stablehlo.dynamic_iota": {"dim": "iota_dimension"},
    "stablehlo.dynamic_slice": {"sizes": "slice_sizes"},
    "stablehlo.einsum": {"config": "einsum_config"},
    "stablehlo.fft": {"type": "fft_type", "length": "fft_length"},
    "stablehlo.get_dimension_size": {"dim": "dimension"},
    "stablehlo.iota": {"dim": "iota_dimension"},
    "stablehlo.pad": {"low": "edge_padding_low", "high": "edge_padding_high", "interior": "interior_padding"},
    "stablehlo.reverse": {"dims": "dimensions"},
    "stablehlo.rng": {"distribution": "rng_distribution"},
    "stablehlo.rng_bit_generator": {"algorithm": "rng_algorithm"},
    "stablehlo.transpose": {"dims": "permutation"},
    "stablehlo.unary_einsum": {"config": "einsum_config"},
}


def _form(*names: str) -> Callable[[Form], Form]:
    def register(form: Form) -> Form:
        _FORMS.update(dict.fromkeys(names, form))
        return form

    return register


def read_short_form(parser: Parser, op: Operation) -> Sequence[Shape]:
    return _FORMS.get(op.name, _plain_form)(parser, op)


def _plain_form(parser: Parser, op: Operation) -> Sequence[Shape]:
    """`%a, %b, keyword = value {attributes} : types`."""
    op.operands = parser.operands()
    _keywords(parser, op)
    return _ending(parser, op)


def _keywords(parser: Parser, op: Operation) -> None:
    while found := parser.match(_KEYWORD):
        entry = parser.entry(typed=False)
        if parser.match(_TIMES):
            entry = entry._replace(value=(entry.value, parser.entry().value))
        op.attributes.add(_KEYWORDS.get(op.name, {}).get(found[1], found[1]), entry)


def _ending(parser: Parser, op: Operation) -> Sequence[Shape]:
    """Attributes and types. With no arrow, the types that are left out follow from the others."""
    parser.dictionary(op)
    inputs, results = parser.signature()
    if results is None:
        results = inputs[-1:]
        if op.name == "stablehlo.select" and len(inputs) == 2:
            inputs += results
        elif op.name in ("stablehlo.optimization_barrier", *RETURNS):
            results = () if op.name in RETURNS else inputs
        elif len(inputs) > 1:
            raise Error(f"{op.name} needs one type, or else (operands' types) -> results' types")
        elif op.name in ("stablehlo.complex", "stablehlo.tuple"):
            return results
        else:
            inputs *= len(op.operands)
    return parser.checked(op, FunctionType(inputs, results))


def _labelled_attributes(parser: Parser, op: Operation) -> None:
    if parser.match(_ATTRIBUTES):
        parser.expect("{")
        parser.entries(op.attributes, "}", is_inherent=False)


def _parenthesized_operands(parser: Parser) -> list[Value]:
    parser.expect("(", "'(' and the operands")
    return parser.items(parser.operand, ")")


def _name_after_at(parser: Parser) -> Entry:
    found = parser.require(SYMBOL, "a name that starts with @")
    return Entry(unquote(found[1][1:]), parser.place(found))


def _expect_words(parser: Parser, *words: str) -> None:
    for word in words:
        parser.expect(word)


@_form("builtin.module")
def _module(parser: Parser, op: Operation) -> Sequence[Shape]:
    if parser.sees(SYMBOL):
        op.attributes.add("sym_name", _name_after_at(parser))
    _labelled_attributes(parser, op)
    op.regions = [parser.region()]
    return ()


@_form("func.func")
def _function(parser: Parser, op: Operation) -> Sequence[Shape]:
    spans: list[Place] = []

    def parameter() -> Parameter:
        start = parser.next_start()
        read = parser.parameter()
        spans.append(parser.place_from(start))
        return read

    def result() -> Shape:
        start = parser.next_start()
        shape = parser.type()
        if parser.accept("{"):
            parser.skip_brackets()
        spans.append(parser.place_from(start))
        return shape

    if visibility := parser.match(_VISIBILITY):
        op.attributes.add("sym_visibility", Entry(visibility[1], parser.place(visibility)))
    op.attributes.add("sym_name", _name_after_at(parser))
    start = parser.next_start()
    parser.expect("(", "'(' and the function's parameters")
    parameters = parser.items(parameter, ")")
    results: list[Shape] = []
    if parser.accept("->"):
        results = parser.items(result, ")") if parser.accept("(") else [parser.type()]
    stated = FunctionType(tuple(parameter.shape for parameter in parameters), tuple(results))
    op.attributes.add("function_type", Entry(stated, parser.place_from(start)))
    op.attributes.add(SIGNATURE_SPANS, Entry(spans, op.place))
    _labelled_attributes(parser, op)
    op.regions = [parser.region(parameters)]
    return ()


@_form(*RETURNS, "stablehlo.optimization_barrier")
def _operands_if_any(parser: Parser, op: Operation) -> Sequence[Shape]:
    parser.dictionary(op)
    if op.name not in RETURNS and parser.accept("()"):
        return ()
    op.operands = parser.operands()
    return _ending(parser, op) if op.operands else ()


@_form("func.call")
def _call(parser: Parser, op: Operation) -> Sequence[Shape]:
    op.attributes.add("callee", parser.symbol())
    op.operands = _parenthesized_operands(parser)
    return _ending(parser, op)


@_form("stablehlo.custom_call")
def _custom_call(parser: Parser, op: Operation) -> Sequence[Shape]:
    op.attributes.add("call_target_name", _name_after_at(parser))
    op.operands = _parenthesized_operands(parser)
    return _ending(parser, op)


@_form("stablehlo.composite")
def _composite(parser: Parser, op: Operation) -> Sequence[Shape]:
    parser.require(QUOTED, "the composite's name, in quotes")
    op.operands = parser.operands()
    if parser.accept("("):
        op.regions = parser.items(parser.region, ")")
    return _ending(parser, op)


@_form("stablehlo.constant", "chlo.constant", "sdy.constant", "arith.constant")
def _constant(parser: Parser, op: Operation) -> Sequence[Shape]:
    parser.dictionary(op)
    entry = parser.entry()
    if not isinstance(entry.value, np.ndarray):
        raise Error(f"{op.name} needs its values as dense<...> : tensor<...>", entry.place)
    op.attributes.add("value", entry)
    return (Shape(BY_NUMPY[entry.value.dtype], entry.value.shape),)


@_form("stablehlo.compare")
def _compare(parser: Parser, op: Operation) -> Sequence[Shape]:
    op.attributes.add("comparison_direction", parser.entry())
    parser.expect(",")
    op.operands = parser.operands()
    if parser.accept(","):
        op.attributes.add("compare_type", parser.entry())
    return _ending(parser, op)


@_form("stablehlo.get_tuple_element")
def _tuple_element(parser: Parser, op: Operation) -> Sequence[Shape]:
    op.operands = [parser.operand()]
    parser.expect("[")
    op.attributes.add("index", parser.entry())
    parser.expect("]")
    return _ending(parser, op)


@_form("stablehlo.slice")
def _slice(parser: Parser, op: Operation) -> Sequence[Shape]:
    def bounds() -> tuple[int, int, int]:
        start = parser.integer()
        parser.expect(":")
        return start, parser.integer(), parser.integer() if parser.accept(":") else 1

    op.operands = [parser.operand()]
    start = parser.next_start()
    parser.expect("[", "'[' and a range for each axis")
    ranges = parser.items(bounds, "]")
    for at, name in enumerate(("start_indices", "limit_indices", "strides")):
        op.attributes.add(name, Entry([each[at] for each in ranges], parser.place_from(start)))
    return _ending(parser, op)


@_form("stablehlo.reduce_precision")
def _reduce_precision(parser: Parser, op: Operation) -> Sequence[Shape]:
    op.operands = [parser.operand()]
    _expect_words(parser, ",", "format", "=")
    entry = parser.entry()
    found = _FLOAT_FORMAT.fullmatch(entry.value) if isinstance(entry.value, str) else None
    if not found:
        raise Error("expected a format such as e5m10", entry.place)
    op.attributes.add("exponent_bits", entry._replace(value=int(found[1])))
    op.attributes.add("mantissa_bits", entry._replace(value=int(found[2])))
    return _ending(parser, op)


@_form("stablehlo.dynamic_slice")
def _dynamic_slice(parser: Parser, op: Operation) -> Sequence[Shape]:
    op.operands = parser.operands()
    parser.accept(",")  # a scalar's list of no starts has a comma on each side
    _keywords(parser, op)
    return _ending(parser, op)


@_form("stablehlo.dot_general")
def _dot_general(parser: Parser, op: Operation) -> Sequence[Shape]:
    op.operands = parser.operands()
    if parser.match(_MORE_OPERANDS):
        op.operands += parser.items(parser.operand, "]")
    _keywords(parser, op)
    shapes, numbers = _ending(parser, op), Attributes()
    for role in ("batching", "contracting"):
        if entry := op.attributes.entries.pop(f"{role}_dims", None):
            if type(entry.value) is not tuple:
                raise Error(f"{role}_dims needs the axes of both operands, as [0] x [1]", entry.place)
            for side, axes in zip(("lhs", "rhs"), entry.value):
                numbers.add(f"{side}_{role}_dimensions", entry._replace(value=axes))
    op.attributes.add("dot_dimension_numbers", Entry(numbers, op.place))
    return shapes


@_form("stablehlo.convolution")
def _convolution(parser: Parser, op: Operation) -> Sequence[Shape]:
    op.operands = _parenthesized_operands(parser)
    _expect_words(parser, "dim_numbers", "=")
    start = parser.next_start()
    op.attributes.add("dimension_numbers", Entry(parser.convolution_dims(), parser.place_from(start)))
    _expect_words(parser, ",", "window", "=", "{")
    _keywords(parser, op)
    parser.expect("}", "'}' to close the window")
    return _ending(parser, op)


@_form("stablehlo.reduce")
def _reduce(parser: Parser, op: Operation) -> Sequence[Shape]:
    initials: list[Value] = []
    while not initials or parser.accept(","):
        parser.expect("(", "'(' and an operand with its initial value")
        op.operands.append(parser.operand())
        _expect_words(parser, "init", ":")
        initials.append(parser.operand())
        parser.expect(")")
    op.operands += initials
    applied = parser.word("the name of an op") if parser.accept("applies") else None
    _expect_words(parser, "across", "dimensions", "=")
    op.attributes.add("dimensions", parser.entry(typed=False))
    shapes = _ending(parser, op)
    if applied:
        op.regions = [parser.applying(applied[1], parser.place(applied), Shape(op.operands[0].shape.dtype))]
        return shapes
    parser.expect("reducer", "'reducer' and its region, or else 'applies' before the dimensions")
    pairs: list[list[Parameter]] = []
    while parser.accept("("):
        pairs.append(parser.items(parser.parameter, ")"))
        if len(pairs[-1]) != 2:
            raise Error("a reducer takes a pair of parameters for each operand", parser.place_from(parser.position - 1))
    op.regions = [parser.region([pair[side] for side in (0, 1) for pair in pairs])]
    return shapes


@_form("stablehlo.while")
def _while(parser: Parser, op: Operation) -> Sequence[Shape]:
    def carried() -> Parameter:
        name = parser.name()
        parser.expect("=")
        op.operands.append(parser.operand())
        return Parameter(*name, op.operands[-1].shape)

    parser.expect("(", "'(' and the loop's values")
    parameters = parser.items(carried, ")")
    shapes = parser.types() if parser.accept(":") else ()
    parser.checked(op, FunctionType(shapes, shapes))
    _labelled_attributes(parser, op)
    for keyword in ("cond", "do"):
        parser.expect(keyword)
        op.regions.append(parser.region(parameters))
    return shapes


@_form("chlo.top_k")
def _top_k(parser: Parser, op: Operation) -> Sequence[Shape]:
    parser.expect("(")
    op.operands = parser.operands()
    _keywords(parser, op)
    parser.expect(")")
    return _ending(parser, op)


@_form("chlo.scan")
def _scan(parser: Parser, op: Operation) -> Sequence[Shape]:
    inputs = _parenthesized_operands(parser)
    parser.expect("inits")
    carries = _parenthesized_operands(parser)
    op.operands = inputs + carries
    op.attributes.add("operandSegmentSizes", Entry([len(inputs), len(carries)], op.place))
    _keywords(parser, op)
    _labelled_attributes(parser, op)
    op.regions = [parser.region()]
    return _ending(parser, op)


@_form("sdy.mesh")
def _mesh(parser: Parser, op: Operation) -> Sequence[Shape]:
    op.attributes.add("sym_name", _name_after_at(parser))
    _expect_words(parser, "=", "<")
    start = parser.position
    op.attributes.add("mesh", Entry(parser.skip_brackets(), parser.place_from(start)))
    parser.dictionary(op)
    return ()


def _shardings(parser: Parser, op: Operation) -> None:
    """Only their spelling is kept, under the keyword before each."""
    keyword = None
    while found := parser.match(_SHARDING_DETAIL):
        keyword = found[1] or keyword
        if found[2]:
            parser.skip_brackets()
            name = keyword or {"<": "name" if op.name == "sdy.named_computation" else "sharding"}.get(found[2])
            if name:
                op.attributes.add(name, Entry(None, parser.place_from(found.start(2)), is_inherent=False))
            keyword = None


@_form("sdy.sharding_constraint", "sdy.reshard", "sdy.propagation_barrier", "sdy.sharding_group")
def _sharding_mark(parser: Parser, op: Operation) -> Sequence[Shape]:
    op.operands = [parser.operand()]
    _shardings(parser, op)
    shapes = _ending(parser, op)
    return () if op.name == "sdy.sharding_group" else shapes


@_form("sdy.manual_computation", "sdy.named_computation")
def _sharded_region(parser: Parser, op: Operation) -> Sequence[Shape]:
    _shardings(parser, op)
    op.operands = _parenthesized_operands(parser)
    _shardings(parser, op)
    parser.expect("(", "'(' and the region's parameters")
    op.regions = [parser.region(parser.items(parser.parameter, ")"))]
    return _ending(parser, op)
