"""Programs as they reach people: from an old dump, a page, a script or another system's editor."""

import json

import numpy as np
import pytest

import fusewright as fw

HLO = 'HloModule m\n\nENTRY main {\n  x = f32[2] parameter(0)\n  ROOT y = negate(x), metadata={op_name="a\\n"}\n}\n'
MLIR = '#loc = loc("a\\n")\nfunc.func @main(%x: tensor<f32>) -> tensor<f32> {\n  return %x : tensor<f32>\n}\n'


def test_the_header_may_end_with_a_colon():
    assert str(fw.parse(HLO.replace("HloModule m", "HloModule m:"))) == str(fw.parse(HLO))


@pytest.mark.parametrize(
    "constant", ["f32[9] constant({...})", "f32[9,9] constant({ {...} })", "(f32[9]) constant({...})"]
)
def test_elided_constants_name_the_flag(constant):
    with pytest.raises(fw.Error, match="--xla_dump_large_constants=true"):
        fw.parse(f"c = {constant}")


@pytest.mark.parametrize("text", [HLO, MLIR], ids=["hlo", "mlir"])
@pytest.mark.parametrize(
    ("wrap", "cause"),
    [
        ("```\n{}```".format, "Markdown fence"),
        ("Here it is:\n\n~~~mlir\n{}~~~\nThanks".format, "Markdown fence"),
        ("{}```".format, "Markdown fence"),
        ('program = r"""{}"""'.format, "Python's quotes"),
        ("'''\n{}'''".format, "Python's quotes"),
        ('{}"""'.format, "Python's quotes"),
        (repr, "Python's quotes"),
        (lambda text: repr(text.encode()), "Python's quotes"),
        (lambda text: json.dumps(text)[1:-1], r"\\n written out"),
        (lambda text: f"// saved\n{text}".replace("\n", "\\n"), r"\\n written out"),
    ],
)
def test_what_is_left_around_a_program_is_named(text, wrap, cause):
    with pytest.raises(fw.Error, match=cause):
        fw.compile(wrap(text))


@pytest.mark.parametrize("text", [HLO.replace("negate", "negat"), MLIR.replace("return", "retur")])
def test_such_marks_in_comments_and_strings_hide_no_other_error(text):
    with pytest.raises(fw.Error, match="did you mean"):
        fw.parse(f'// ``` """ \\n\n{text}')


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32-be"])
def test_wide_text_is_not_called_binary(encoding):
    with pytest.raises(fw.Error, match="UTF-16"):
        fw.compile(MLIR.encode(encoding))


def test_locations_without_loc_give_the_same_metadata():
    text = """#loc1 = /home/a b/model.py:7:0
    #loc2 = "aten__neg"(#loc1)
    module @IrToHlo.3 {
      func.func @main(%x: tensor<f32> [unknown], %unused: tensor<f32> "p1"(<eval>.5:1:0)) -> tensor<f32> {
        %0 = stablehlo.negate %x : tensor<f32> #loc2
        %1 = stablehlo.abs %0 : tensor<f32> ["aten__abs"(C:\\model.py:8:0 to :9), [unknown]]
        return %1 : tensor<f32> [unknown]
      } [unknown]
    } [unknown]
    #loc = [unknown]"""
    root = fw.parse(text).entry.root
    assert root.metadata == {"op_name": "aten__abs", "source_file": "C:\\model.py", "source_line": 8}
    assert root.operands[0].metadata == {"op_name": "aten__neg", "source_file": "/home/a b/model.py", "source_line": 7}
    assert fw.compile(text, target="interpreter")(np.float32(3), np.float32(0)) == 3
