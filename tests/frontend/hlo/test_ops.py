import re

import pytest

from fusewright.errors import Error
from fusewright.frontend.hlo.parser import parse_module, parse_shape
from fusewright.frontend.source import read_source
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.ops import infer
from fusewright.ir.graph.verifier import verify

PRELUDE = """
sum { a = f32[] parameter(0) b = f32[] parameter(1) r = add(a, b) }
less { a = f32[] parameter(0) b = f32[] parameter(1) r = compare(a, b), direction=LT }
same { a = f32[] parameter(0) }
never { a = f32[] parameter(0) r = pred[] constant(false) }
ENTRY main {
  x = f32[4,6] parameter(0)
  z = f32[] parameter(1)
  i = s32[] parameter(2)
  rows = s32[4,1] parameter(3)
  image = f32[2,5,4] parameter(4)
  kernel = f32[3,2,6] parameter(5)
  square = f32[4,4] parameter(6)
"""
GATHER = "gather(x, rows), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1"
SCATTER = "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1"
CONVOLUTION = "convolution(image, kernel), window={size=3 stride=2}, dim_labels=b0f_0io->bf0, feature_group_count=2"


def root_of(operation):
    return parse_module(read_source(f"{PRELUDE} r = {operation} }}")).entry.root


# An operation and its shape; then an edit that makes it wrong, and what the message says.
@pytest.mark.parametrize(
    ("operation", "shape", "old", "new", "cause"),
    [
        ("add(x, x)", "f32[4,6]", "x)", "z)", "f32[4,6] and f32[]"),
        ("add(z, z)", "f32[]", ", z", "", "takes 2 operands, but has 1"),
        ("negate(z)", "f32[]", "z", "tuple(z)", "takes arrays"),
        ("popcnt(i)", "s32[]", "(i)", "(z)", "integer operands"),
        ("abs(complex(x, x))", "f32[4,6]", "abs", "floor", "floating-point"),
        ("compare(z, z), direction=LT, type=TOTALORDER", "pred[]", "z, z", "i, i", "TOTALORDER"),
        ("select(is-finite(x), x, x)", "f32[4,6]", "is-finite(x)", "x", "pred[4,6]"),
        ("clamp(z, x, z)", "f32[4,6]", "(z", "(i", "s32[]"),
        ("s8[4,6] convert(x)", "s8[4,6]", "s8[4,6]", "", "needs the shape of its result"),
        ("u8[4,6,4] bitcast-convert(x)", "u8[4,6,4]", "6,4]", "24]", "gives u8[4,6,4]"),
        ("f32[6,2,4] broadcast(x), dimensions={2,0}", "f32[6,2,4]", "{2,0}", "{0,2}", "another size"),
        ("f32[24] reshape(x)", "f32[24]", "24", "25", "24 elements"),
        ("s32[6,4]{0,1} bitcast(x)", "s32[6,4]{0,1}", "s32", "s16", "96 bytes"),
        ("transpose(image), dimensions={2,0,1}", "f32[4,2,5]", "2,0", "0,0", "permutation"),
        ("slice(x), slice={[1:4:2], [6:6]}", "f32[2,0]", "1:4", "1:5", "[1:5]"),
        ("pad(x, z), padding=-1_0_1x0_2", "f32[6,8]", "0_2", "0_-7", "negative size"),
        ("concatenate(x, square), dimensions={1}", "f32[4,10]", "{1}", "{0}", "differ only along axis 0"),
        ("dynamic-slice(x, i, i), dynamic_slice_sizes={4,2}", "f32[4,2]", "{4", "{5", "cannot fit f32[5,2]"),
        ("dynamic-update-slice(x, square, i, i)", "f32[4,6]", "i, i", "i, z", "integer scalar"),
        (f"{GATHER}, slice_sizes={{1,5}}", "f32[4,5]", "{1,5}", "{2,5}", "must be 1"),
        (f"{GATHER}, slice_sizes={{1,5}}", "f32[4,5]", "map={0}", "map={0,1}", "has 1 entries"),
        (f"scatter(x, rows, square), {SCATTER}, to_apply=sum", "f32[4,6]", "square", "image", "one window"),
        ("reduce(image, z), dimensions={2,0}, to_apply=sum", "f32[5]", "sum", "less", "returns pred[]"),
        ("reduce(x, z), dimensions={1}, to_apply=sum", "f32[4]", "z)", "x)", "initial value"),
        ("reduce-window(x, z), window={size=5x2 stride=1x3}, to_apply=sum", "f32[0,2]", "x3", "x0", "at least 1"),
        ("sort(x), dimensions={1}, to_apply=less", "f32[4,6]", "(x)", "(x, x)", "has 2 parameters"),
        ("topk(x), k=6", "(f32[4,6], s32[4,6])", "6", "7", "k=7"),
        ("dot(x, square), lhs_contracting_dims={0}, rhs_contracting_dims={1}", "f32[6,4]", "{0}", "{1}", "6 != 4"),
        (CONVOLUTION, "f32[2,6,2]", "count=2", "count=1", "4 input features"),
        (CONVOLUTION, "f32[2,6,2]", "size=3", "size=2", "window of size {2}"),
        ("cholesky(square)", "f32[4,4]", "square", "x", "square matrices"),
        ("triangular-solve(square, x), left_side=true, transpose_a=ADJOINT", "f32[4,6]", "true", "false", "right"),
        ("fft(x), fft_type=RFFT, fft_length={6}", "c64[4,4]", "{6}", "{4}", "fft_length={4}"),
        ("get-tuple-element(tuple(x, i)), index=1", "s32[]", "=1", "=2", "index=2"),
        ("while(z), condition=never, body=same", "f32[]", "body=same", "body=never", "to return f32[]"),
        ("conditional(i, z, z), branch_computations={same, same}", "f32[]", "(i", "(z", "selector"),
        ("copy-done(copy-start(x))", "f32[4,6]", "copy-start", "tuple", "result of a copy-start"),
    ],
)
def test_shape_rules(operation, shape, old, new, cause):
    assert root_of(operation).shape == parse_shape(shape)
    with pytest.raises(Error, match=re.escape(cause)):
        root_of(operation.replace(old, new))


def test_infer_fills_defaults_and_keeps_a_declared_layout():
    x, declared = parse_shape("f32[2,3]"), parse_shape("pred[2,3]{0,1}")
    filled = {"direction": "EQ", "type": None, "order": None}
    assert infer("compare", [x, x], {"direction": "EQ"}, declared) == (declared, filled)
    with pytest.raises(Error, match="compare needs the attribute 'direction'"):
        infer("compare", [x, x], {})
    with pytest.raises(Error, match="no attribute 'direktion'; did you mean 'direction'"):
        infer("compare", [x, x], {"direktion": "EQ"})


def test_verify_checks_a_graph_that_was_built_directly():
    def check(*instructions):
        verify(Module("m", Computation("main", instructions, instructions[-1])))

    x = Instruction("x", "parameter", parse_shape("f32[]"), (), {"number": 0})
    negated = Instruction("y", "negate", x.shape, (x,), {})
    check(x, negated)
    with pytest.raises(Error, match="'x' does not come before"):
        check(negated, x)
    with pytest.raises(Error, match=r"declared as s32\[\] \(in instruction 'y'\)"):
        check(x, Instruction("y", "negate", parse_shape("s32[]"), (x,), {}))
    with pytest.raises(Error, match="lacks the default of 'type'"):
        check(x, Instruction("y", "compare", parse_shape("pred[]"), (x, x), {"direction": "EQ"}))
