import pytest

from fusewright import spirv
from fusewright.errors import Error

TEXT = """
OpCapability Shader
OpExtension "SPV_KHR_non_semantic_info"
OpExtension "SPV_GOOGLE_user_type"
%10 = OpExtInstImport "NonSemantic.Shader.DebugInfo.100"
%20 = OpExtInstImport "NonSemantic.DebugPrintf"
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %30 "main"
%40 = OpString "file"
%50 = OpString "format"
OpSource HLSL 600 %40
OpName %30 "main"
OpName %91 "print"
OpDecorateString %70 UserTypeGOOGLE "buffer"
%60 = OpTypeVoid
%70 = OpTypeFunction %60
%80 = OpExtInst %60 %10 DebugSource %40
%30 = OpFunction %60 None %70
%85 = OpLabel
OpLine %40 1 1
%90 = OpExtInst %60 %10 DebugNoScope
%91 = OpExtInst %60 %20 DebugPrintf %50
OpReturn
OpFunctionEnd
"""


def after(transform, text=TEXT):
    module = spirv.assemble(text, preserve_numeric_ids=True)
    transform(module)
    spirv.validate(spirv.read(spirv.write(module)))
    return module


def removed_by(transform):
    kept = {line.strip() for line in spirv.disassemble(after(transform), raw_id=True).splitlines()}
    return [" ".join(line.split()[:2]).removesuffix(" =") for line in TEXT.strip().splitlines() if line not in kept]


def test_strip_debug_keeps_prints():
    gone = ["%10", "%40", "OpSource HLSL", "OpName %30", "OpName %91", "%80", "OpLine %40", "%90"]
    assert removed_by(spirv.strip_debug) == gone


def test_strip_nonsemantic_keeps_names_and_lines():
    extensions = ['OpExtension "SPV_KHR_non_semantic_info"', 'OpExtension "SPV_GOOGLE_user_type"']
    gone = [*extensions, "%10", "%20", "OpName %91", "OpDecorateString %70", "%80", "%90", "%91"]
    assert removed_by(spirv.strip_nonsemantic) == gone


def test_compact_ids_numbers_as_the_assembler_does():
    assert spirv.write(after(spirv.compact_ids)) == spirv.write(spirv.assemble(TEXT))


def test_ids_among_raw_words_are_not_renumbered():
    with pytest.raises(Error, match="cannot renumber"):
        after(spirv.compact_ids, TEXT.replace("OpReturn", "\n!0x00027000 !85\nOpReturn"))
