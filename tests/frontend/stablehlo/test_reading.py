"""Spellings, constants, locations and errors."""

import re
from pathlib import Path

import numpy as np
import pytest

import fusewright as fw
from fusewright.ir.graph.config import read_config

TOUR = (Path(__file__).parent / "tour.mlir").read_text()
X = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
ROW = np.array([1, -2, 3], np.float32)
SPELLINGS = {
    "plain": TOUR,
    "windows": "\ufeff" + TOUR.replace("\n", "\r\n"),
    "tabs": TOUR.replace(" ", "\t"),
    "comments": "// RUN: module {\n" + TOUR.replace("\n", ' // a "remark" : %x }\n'),
    "one line": TOUR.replace("\n", " "),
    "a line for each word": TOUR.replace(" ", "\n"),
    "no module": re.sub(r"(?m)^(module .*|\})$", "", TOUR),
    "no main": TOUR.replace("@main", '@"another name"'),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_values(spelling, tmp_path):
    (tmp_path / "program.txt").write_bytes(SPELLINGS[spelling].encode())
    got = fw.compile(tmp_path / "program.txt", target="cpu" if spelling == "plain" else "interpreter")(X, 3)
    for leaf, expected in zip(got, (X @ ROW, (X + ROW) * 4, X @ (X * ROW).T, [3, 5, 3, 7]), strict=True):
        np.testing.assert_array_equal(leaf, expected)


@pytest.mark.parametrize("text", ["module { x = f32[] constant(2) }", "module = f32[] constant(2)"])
def test_hlo_may_use_the_name_module(text):
    assert fw.compile(text, target="interpreter")() == 2


def test_places_and_locations_are_kept():
    (product,) = (each for each in fw.parse(TOUR).entry.instructions if each.opcode == "multiply")
    assert product.metadata == {"op_name": "jit(f)/mul", "source_file": "model.py", "source_line": 3}
    assert (product.place.line, product.place.column) == (10, 10)


@pytest.mark.parametrize(
    ("literal", "type_", "expected"),
    [
        ("dense<[255, -128, 0x7F]>", "3xi8", [-1, -128, 127]),
        ("dense<18446744073709551615>", "ui64", 2**64 - 1),
        ("dense<[-8, 7]>", "2xi4", [-8, 7]),
        ('dense<"0xFF07">', "2xi4", [-1, 7]),
        ("dense<[true, 0]>", "2xi1", [True, False]),
        ('dense<"0x0501">', "9xi1", [1, 0, 1, 0, 0, 0, 0, 0, 1]),
        ('dense<"0x000100">', "3xi1", [0, 1, 0]),
        ('dense<"0x803F">', "2xbf16", [1, 1]),
        ("dense<[0xFC00, 1.5e+00]>", "2xf16", [-np.inf, 1.5]),
        ("dense<[(1.0, 2.0), (0x7F800000, -1.0)]>", "2xcomplex<f32>", [1 + 2j, complex(np.inf, -1)]),
        ("dense<>", "0x2xf32", []),
        ("dense<[[], []]>", "2x0xf32", [[], []]),
        ("dense_resource<weights>", "2xf32", [1, 2]),
    ],
)
def test_constants(evaluate, literal, type_, expected):
    resources = '{-# dialect_resources: { builtin: { weights: "0x040000000000803F00000040" } } #-}'
    assert evaluate(f"%r = stablehlo.constant {literal} : [{type_}]", rest=resources).tolist() == expected


def test_one_value_for_a_huge_tensor_is_not_spread(function):
    root = fw.parse(function("%r = stablehlo.constant dense<1.0> : [1000000x1000000xf32]")).entry.root
    assert (root.opcode, root.operands[0].attrs["value"].tolist()) == ("broadcast", 1)


@pytest.mark.parametrize("key", ['backend_config = "", mhlo.backend_config', "api_version = 4 : i32, backend_config"])
def test_a_custom_call_keeps_its_configuration_and_layouts(function, key):
    body = f"""%r = stablehlo.custom_call @mine(%x) {{{key} = {{uplo = 76 : ui8, // why
        name = "a  }}"}}, operand_layouts = [dense<[0, 1]> : tensor<2xindex>],
        result_layouts = [dense<[0, 1]> : tensor<2xindex>]}} : ([2x3xf32]) -> [4x5xf32]"""
    call = fw.parse(str(fw.parse(function(body, "%x: [2x3xf32]")))).entry.root
    assert call.attrs["backend_config"] == '{uplo = 76 : ui8, name = "a  }"}'
    assert read_config(call.attrs["backend_config"]) == {"uplo": 76, "name": "a  }"}
    assert call.attrs["api_version"] == "API_VERSION_TYPED_FFI"
    assert call.attrs["operand_layout_constraints"] == (fw.parse_shape("f32[2,3]{0,1}"),)
    assert call.shape == fw.parse_shape("f32[4,5]{0,1}")


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        (
            "stablehlo.multiply",
            "stablehlo.mutliply",
            10,
            "unknown op 'stablehlo.mutliply'; did you mean 'stablehlo.multiply'",
        ),
        ("stablehlo.multiply", "mhlo.multiply", 10, "convert the program to StableHLO"),
        ("stablehlo.multiply", "stablehlo.send", 10, "not supported, and stablehlo.send"),
        (
            "stablehlo.multiply",
            "stablehlo.negate",
            10,
            r"stablehlo.negate needs 1 operand, but has 2 \(in instruction '%1'\)",
        ),
        ("stablehlo.multiply", "stablehlo.xor", 10, r"stablehlo.xor takes .* but got f32\[2,3\]"),
        (
            "%x, %0 :",
            "%x, %row :",
            10,
            "'%row' of stablehlo.multiply is written as tensor<2x3xf32>, but is tensor<1x3xf32>",
        ),
        ("%x, %0 :", "%x, %rwo :", 10, "'%rwo' is not defined here; did you mean '%row'"),
        ("%x, %0 :", "%x, %5 :", 10, "'%5' is used before it is defined"),
        ("%1 = ", "%0 = ", 10, "'%0' is defined twice: first on line 9"),
        ("%4#1", "%4#2", 34, "no #2"),
        ("%4#1", "%next", 34, "not defined here"),
        ("%4:2", "%4", 15, "has 2 results, but names are given to 1"),
        ("tensor<2x3xf32>", "tensor<*xf32>", 2, "unknown rank, which is not supported"),
        ("3xf32>", "3x!quant.uniform<i8:f32, 0.5>>", 2, "quantized types are not supported"),
        ("3xf32>", "3xf5E2M2FN>", 2, "'f5E2M2FN' is not supported"),
        ("3xf32>", "3xs32>", 2, "did you mean 'i32'"),
        ("num_replicas = 1", "num_replicas = 0", 3, "1 to 1,048,576 devices"),
        ('"rows"=1', '"rows"=4', 4, "automatic sharding"),
        ("-2.0, ", "", 8, "needs 3 values, or one for all, but the literal has 2"),
        ("-2.0", "inf", 8, "inf is neither a decimal number nor"),
        ("-2.0", "1e39", 8, "1e39 is out of range for f32"),
        ("[[1.0, -2.0, 0x40400000]]", "[1.0, -2.0, 3.0]", 8, "brackets and commas"),
        ("dense<1>", "dense<4294967296>", 14, "out of range for i32"),
        ("dense<1>", "dense_resource<__elided__>", 14, "elided"),
        ("07000000", "", 31, "needs 12 bytes, but the constant has 8"),
        ("dims = [0, 1]", "dims = [1, 0]", 9, "which has another size"),
        ("dims = [0, 1]", 'dims = "all"', 9, "needs 'broadcast_dimensions' to be a list of integers"),
        ("precision = ", "precison = ", 30, "has no attribute 'precison'; did you mean 'precision_config'"),
        ("[1] x [1]", "[1] x [0]", 30, "contracts axis 1 of .* but 3 != 2"),
        ("%more : tensor<i1>", "%i : tensor<i32>", 18, "needs this region to return tensor<i1>"),
        ("call @double", "call @doubel", 25, "'@doubel', which is not defined; did you mean 'double'"),
        ('"stablehlo.add"(%x, %x) :', "call @double(%x, %x) :", 37, "calls itself"),
        (
            "%4#1, %5, %7 : tensor<2xf32>, !matrix",
            "%5, %7 : tensor<2xf32>",
            34,
            "'@main' returns .* but is declared with",
        ),
        ("return %0 : tensor<2x3xf32>", "", 36, "does not end with a return"),
        ("private @double", "private @main", 36, "'@main' is defined twice: first on line 5"),
        ("loc(unknown)\n}", "", 40, "expected an op, or '}'"),
    ],
)
def test_errors_name_the_line_and_the_cause(old, new, line, cause):
    assert old in TOUR
    with pytest.raises(fw.Error, match=rf"^<string>:{line}:\d+: error: .*{cause}"):
        fw.parse(TOUR.replace(old, new, 1))


def test_a_strange_attribute_is_ignored_unless_it_looks_like_a_slip(evaluate):
    body = "%r = stablehlo.cholesky %x {{{} = true}} : [2x2xf32]"
    square = np.array([[4, 2], [0, 2]], np.float32)
    assert evaluate(body.format("remark"), "%x: [2x2xf32]", square).tolist() == [[2, 1], [0, 1]]
    with pytest.raises(fw.Error, match="did you mean 'lower'"):
        evaluate(body.format("lowr"), "%x: [2x2xf32]", square)


def test_depth_is_limited_for_regions_and_attributes_but_not_for_calls(function, evaluate):
    def nested(depth):
        body = "%r = stablehlo.negate %n : [i32]"
        for _ in range(depth):
            body = f'%r = "stablehlo.case"(%n) ({{ {body} stablehlo.return %r : [i32] }}) : ([i32]) -> [i32]'
        return body

    assert evaluate(nested(64), "%n: [i32]", 3) == -3
    for body in (nested(65), f"%r = stablehlo.negate %n {{a = {'[' * 2000}}} : [i32]"):
        with pytest.raises(fw.Error, match="nest deeper than the limit"):
            fw.parse(function(body, "%n: [i32]"))
    call = "%r = call @f{}(%n) : ([i32]) -> [i32]"
    bodies = [*map(call.format, range(1, 1100)), nested(0)]
    rest = "\n".join(
        f"func.func @f{at}(%n: [i32]) -> [i32] {{ {body} return %r : [i32] }}" for at, body in enumerate(bodies)
    )
    assert len(fw.parse(function(call.format(0), "%n: [i32]", rest)).computations()) == 1101
