import random
import re

import numpy as np
import pytest

from fusewright.errors import Error
from fusewright.frontend.hlo.parser import parse_module, parse_shape
from fusewright.frontend.source import read_source
from fusewright.ir.graph import limits
from fusewright.ir.graph.attributes import ConvolutionDims, PadDim, SliceDim, WindowDim
from fusewright.ir.graph.dtypes import F32
from fusewright.ir.graph.shapes import Shape

SUM = "sum { a = f32[] parameter(0) b = f32[] parameter(1) ROOT r = f32[] add(a, b) }"
PLAIN = """HloModule m

ENTRY main {
  x = f32[2,3] parameter(0)
  y = f32[2,3] parameter(1)
  ROOT r = f32[2,3] add(x, y)
}
"""
DUMP = r"""HloModule jit_f, is_scheduled=true, entry_computation_layout={(f32[2,3]{1,0:T(2,128)})->f32[2]{0}}

FileNames
1 "train.py"

FunctionNames
1 "f"

FileLocations
1 {file_name_id=1 function_name_id=1 line=20 end_line=20 column=6 end_column=31}

StackFrames
1 {file_location_id=1 parent_frame_id=1}

%sum (a: f32[], b: f32[]) -> f32[] {
  %a = f32[] parameter(0)
  %b = f32[] parameter(1)
  ROOT %r = f32[] add(f32[] %a, f32[] %b)
}

ENTRY %main (x: f32[2,3]) -> f32[2] {
  %x = f32[2,3]{0,1:T(2,128)S(1)} parameter(0), sharding={replicated}, metadata={op_name="r\303\251 \"}\" \\n"}
  %k = (f32[2], pred[]) constant(({1.5, -inf}, true)), backend_config={"text":"}"}
  %zero = f32[] constant(0), control-predecessors={%x, %k}
  ROOT %r = f32[2]{0} reduce(%x, %zero), dimensions={1}, to_apply=%sum, metadata={op_name="f" stack_frame_id=1}
}
"""


def parse(text):
    return parse_module(read_source(text, "m.hlo"))


def with_root(line):
    """A module whose line 5 is `line`."""
    return f"{SUM}\nENTRY main {{\nx = f32[2,3] parameter(0)\nz = f32[] parameter(1)\n{line}\n}}\n"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        (" ", "\t"),
        ("\n", " // } ROOT\n"),
        (" ", ' /* { " */ '),
        ("HloModule", "\ufeffHloModule"),
        ("ENTRY ", ""),
        ("ROOT ", ""),
        ("r = f32[2,3]", "r="),
        ("[2,3]", "[2, 3]{1, 0}"),
        ("(x, y)", "(f32[2,3]{1,0} %x,\n%y,)"),
        ("main", "%main (x: f32[2,3], y: f32[2,3]) -> f32[2,3]"),
        ("y)", "y), statistics={a=1}, metadata={}"),
        ("}", '}, execution_thread="main"\nunused { ROOT v = s32[] parameter(0) }'),
    ],
)
def test_spellings_give_the_same_module(old, new):
    assert str(parse(PLAIN.replace(old, new))) == PLAIN


def test_a_dump_keeps_places_layouts_metadata_and_annotations():
    x, k, zero, total = parse(DUMP).entry.instructions
    assert x.shape.layout == (0, 1)
    assert x.metadata == {"op_name": 'ré "}" \\n'}
    assert total.metadata == {"op_name": "f", "source_file": "train.py", "source_line": 20}
    assert str(total.place) == "m.hlo:25:23"
    assert k.annotations == {"backend_config": '{"text":"}"}'}
    assert zero.annotations == {"control-predecessors": (x, k)}
    assert set(total.attrs) == {"dimensions", "to_apply"}


def test_a_dump_survives_printing():
    first = parse(DUMP)
    again = parse(str(first))
    assert str(again) == str(first)
    assert [each.metadata for each in again.entry.instructions] == [each.metadata for each in first.entry.instructions]


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("slice(x), slice={[0:2], [1:3:2]}", "slice", (SliceDim(0, 2), SliceDim(1, 3, 2))),
        ("pad(x, z), padding=-1_2x0_1_3", "padding", (PadDim(-1, 2), PadDim(0, 1, 3))),
        (
            "reduce-window(x, z), window={size=1x2 pad=0_1x-1_0 rhs_dilate=2x1 rhs_reversal=0x1}, to_apply=sum",
            "window",
            (WindowDim(1, high=1, window_dilation=2), WindowDim(2, low=-1, reversed=True)),
        ),
        ("convolution(x, x), dim_labels=bf_oi->fb", "dim_labels", ConvolutionDims(0, 1, (), 1, 0, (), 1, 0, ())),
        ("compare(x, x), direction=LT", "type", None),
        ("f32[] custom-call(), custom_call_target='a\\tb'", "custom_call_target", "a\tb"),
    ],
)
def test_attribute_values_read_and_print(line, key, value):
    module = parse(with_root(f"r = {line}"))
    assert module.entry.root.attrs[key] == parse(str(module)).entry.root.attrs[key] == value


def test_operands_and_computations_may_stand_in_place_of_names():
    inline = "to_apply={ a = f32[] parameter(0) b = f32[] parameter(1) c = maximum(a, b) }"
    root = parse(with_root(f"r = reduce(negate(x), f32[] constant(1)), dimensions={{0}}, {inline}")).entry.root
    assert [operand.opcode for operand in root.operands] == ["negate", "constant"]
    assert root.attrs["to_apply"].root.opcode == "maximum"


def test_a_fragment_takes_its_unknown_operands_as_parameters():
    entry = parse("%r = f32[2] subtract(f32[2] %b, f32[2] %a)").entry
    assert [parameter.name for parameter in entry.parameters] == ["b", "a"]


def test_a_vector_of_start_indices_becomes_scalars():
    root = parse(with_root("r = dynamic-slice(x, s32[2] constant({0, 1})), dynamic_slice_sizes={1,1}")).entry.root
    assert [start.operands[0].attrs["slice"] for start in root.operands[1:]] == [((0, 1, 1),), ((1, 2, 1),)]


@pytest.mark.parametrize(
    ("literal", "want"),
    [
        ("f32[2,2] constant({ /*i0=0*/ {1, -2.}, {.5, 1e+02} })", [[1, -2], [0.5, 100]]),
        ("s8[2,2] constant({{1 2} {3, -128,}})", [[1, 2], [3, -128]]),
        ("u64[1] constant({18446744073709551615})", [2**64 - 1]),
        ("pred[3] constant({true, 0, 1})", [True, False, True]),
        ("c64[1] constant({(1, -inf)})", [complex(1, -np.inf)]),
        ("f32[2,0] constant({{}, {}})", [[], []]),
        ("f32[2] constant(f32[2] {1, 2})", [1, 2]),
    ],
)
def test_literals(literal, want):
    assert parse(f"k = {literal}").entry.root.attrs["value"].tolist() == want


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("r = mutliply(x, x)", "unknown opcode 'mutliply'; did you mean 'multiply'"),
        ("r = send(x)", "'send' is not supported"),
        ("r = float32[2,3] negate(x)", "did you mean 'f32'"),
        ("r = f32[<=2,3] negate(x)", "dynamic shapes are not supported"),
        ("r = f32[-1] reshape(x)", "negative"),
        ("r = f32[2,3]{0,0} negate(x)", "layout {0,0}"),
        ("r = f32[3,2] negate(x)", "negate gives f32[2,3], but is declared as f32[3,2] (in instruction 'r')"),
        ("r = negate(f32[6] x)", "written as f32[6], but is f32[2,3]"),
        ("r = negate(xx)", "'xx' is not defined in 'main'; did you mean 'x'"),
        ("r = negate(later)\nlater = negate(r)", "'later' is used before it is defined"),
        ("r = negate(x\ns = negate(x)", "expected ',' or ')' at the end of this line"),
        ("r = negate(x),\ns = f32[2,3] negate(x)", "after the comma"),
        ("r negate(x)", "'r' with no '='"),
        ('r = negate(x), metadata={op_name="a}\ns = negate(x), metadata={op_name="b"}', "no closing quote"),
        ('r = negate(x), metadata={op_name="a"\ns = f32[2,3] negate(x)', "to close the metadata"),
        ("/* never closed", "comment"),
        ("x = negate(z)", "'x' is defined twice: first on line 3"),
        ("ROOT r = negate(x) ROOT s = negate(x)", "second ROOT"),
        ("p = f32[] parameter(1)", "already belongs to 'z'"),
        ("p = f32[] parameter(3)", "no parameter(2)"),
        ("r = reverse(x)", "needs the attribute 'dimensions'"),
        ("r = reverse(x), dimension={0}", "did you mean 'dimensions'"),
        ("r = reverse(x), dimensions={0}, dimensions={1}", "twice"),
        ("r = compare(x, x), direction=LESS", "found 'LESS'"),
        ("r = reduce-window(x, z), window={size=1x1 stride=1}, to_apply=sum", "stride has 1 dimensions"),
        ("r = convolution(x, x), dim_labels=bb_oi->bf", "'bb'"),
        ("r = call(z, z), to_apply=summ", "did you mean 'sum'"),
        ("r = call(x, z), to_apply=main", "calls itself"),
        ("k = s8[2] constant({1, 128})", "128 is out of range for s8"),
        ("k = u32[] constant(-1)", "out of range"),
        ("k = f16[2] constant({1, 65520})", "65520 is out of range for f16"),
        ("k = f64[1] constant({1e999})", "out of range"),
        ("k = bf16[] constant(nan(0x80))", "out of range"),
        ("k = s32[1] constant({1.5})", "found '1.5'"),
        ("k = f32[2,2] constant({{1, 2, 3}, {4}})", "needs 2 values, but the literal has 3"),
        ("k = f32[9] constant({...})", "elided"),
        ("r = f32[99999999999999999999] parameter(2)", "64 bits"),
        ("r = f32[0,4294967296,4294967296] parameter(2)", "too large"),
        (f"r = f32[{'1,' * 32}1] parameter(2)", "rank 33"),
        (f"r = {'(' * 5000} parameter(2)", "deeper than the limit"),
        (f"r = {'negate(' * 5000}", "deeper than the limit"),
        (f"{'r = conditional(), branch_computations={{ ' * 5000}", "deeper than the limit"),
    ],
    ids=lambda value: value[:40],
)
def test_errors_name_the_line_and_the_cause(line, cause):
    with pytest.raises(Error) as caught:
        parse(with_root(line))
    assert caught.value.place.line == 5
    assert cause in caught.value.cause


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("// nothing\n", "empty"),
        ("HloModule m", "expected a computation"),
        (PLAIN[:-2], "'}' to close 'main'"),
        (PLAIN + PLAIN, "second HloModule"),
        (PLAIN + "ENTRY other { x = f32[] parameter(0) }", "second ENTRY"),
        (PLAIN.replace("main", "main (x: f32[2,3], y: f32[6]) -> f32[2,3]"), "gives parameter 1 as f32[6]"),
        (PLAIN.replace("m\n", "m, entry_computation_layout={()->f32[2,3]}\n"), "lists 0 parameters"),
        ("e { r = f32[] call(), to_apply=f }\nf { k = f32[] constant(1) }", "must be defined before"),
    ],
)
def test_errors_of_a_whole_module(text, cause):
    with pytest.raises(Error, match=re.escape(cause)):
        parse(text)


def chain_of_calls(depth, line):
    levels = [f"c{i + 1} {{ x = f32[] parameter(0) {line.replace('@', f'c{i}')} }}" for i in range(depth)]
    return "\n".join(["c0 { x = f32[] parameter(0) }", *levels])


def test_calls_nest_to_any_depth_but_control_flow_does_not():
    assert len(parse(chain_of_calls(2000, "r = call(x), to_apply=@")).computations()) == 2001
    parse(chain_of_calls(limits.MAX_NESTING, "r = map(x), to_apply=@"))
    with pytest.raises(Error, match="nest deeper"):
        parse(chain_of_calls(limits.MAX_NESTING + 1, "r = map(x), to_apply=@"))


def test_short_text_that_doubles_at_each_line_is_refused():
    with pytest.raises(Error, match="calls expand"):
        parse(chain_of_calls(60, "a = call(x), to_apply=@ b = call(a), to_apply=@"))
    with pytest.raises(Error, match="more tuple elements"):
        parse("t0 = tuple()\n" + "".join(f"t{i + 1} = tuple(t{i}, t{i})\n" for i in range(60)))


def test_damaged_text_gives_a_module_or_an_error_with_a_place():
    generator = random.Random(0)
    words = re.findall(r"\w+|\s+|.", DUMP)
    refused = 0
    for _ in range(600):
        damaged = words.copy()
        start = generator.randrange(len(words))
        damaged[start : start + generator.choice([0, 1, 1, 999])] = generator.choices(words, k=generator.randrange(2))
        try:
            text = str(parse("".join(damaged)))
        except Error as error:
            assert str(error).startswith("m.hlo:")
            refused += 1
        else:
            assert str(parse(text)) == text
    assert 100 < refused < 600


def test_parse_shape():
    assert parse_shape("f32[3,4]{1,0}") == parse_shape(" f32[3, 4] ") == Shape(F32, (3, 4))
    assert parse_shape("f32[3,4]{0,1}") != Shape(F32, (3, 4))
    assert str(parse_shape("(token[], /*index=1*/(), (s8[2,2]{0,1}))")) == "(token[], (), (s8[2,2]{0,1}))"
    with pytest.raises(Error, match="nothing after the shape"):
        parse_shape("f32[3] x")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (PLAIN.encode("utf-16"), "UTF-16"),
        (PLAIN.encode("utf-16-le"), "UTF-16"),
        (b"\n\x01m\x12\x04main", "binary"),
        (b"\n// caf\xe9", "m.hlo:2:7: error: byte 0xe9"),
    ],
)
def test_bytes_that_are_not_utf8_text(data, cause):
    with pytest.raises(Error, match=cause):
        read_source(data, "m.hlo")


def test_paths(tmp_path):
    (tmp_path / "a.hlo").write_text(PLAIN, encoding="utf-8-sig")
    assert read_source(tmp_path / "a.hlo") == (str(tmp_path / "a.hlo"), PLAIN)
    with pytest.raises(Error, match="no such file"):
        read_source(tmp_path / "b.hlo")
    with pytest.raises(Error, match="directory"):
        read_source(tmp_path)
