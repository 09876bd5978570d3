import random
import struct

import pytest
from spirv.shaders import assembly

from fusewright import spirv
from fusewright.errors import Error

TEXT = assembly("for i in range(n):\n  b[i] = min(a[i], -3)")


def words(module):
    data = spirv.write(module)
    return list(struct.unpack(f"<{len(data) // 4}I", data))


def test_the_words_of_a_small_module():
    module = spirv.assemble('OpName %x "main" ; a comment\n%x = OpTypeInt 32 1', version=(1, 3))
    assert words(module) == [0x07230203, 0x10300, 0, 2, 0, 0x40005, 1, 0x6E69616D, 0, 0x40015, 1, 32, 1]


def test_named_ids_fill_the_gaps_between_preserved_ones():
    text = "%x = OpTypeVoid\n%1 = OpTypeBool\n%7 = OpTypeSampler"
    assert [each.id for each in spirv.assemble(text).globals] == [1, 2, 3]
    assert [each.id for each in spirv.assemble(text, preserve_numeric_ids=True).globals] == [2, 1, 7]


@pytest.mark.parametrize("minor", range(7))
@pytest.mark.parametrize("order", "<>")
def test_reading_then_writing_gives_the_same_bytes(minor, order):
    numbers = words(spirv.assemble(TEXT, version=(1, minor)))
    data = struct.pack(f"{order}{len(numbers)}I", *numbers)
    module = spirv.read(data)
    assert spirv.write(module) == data
    assert 'OpName %state "state"' in spirv.disassemble(module)


@pytest.mark.parametrize("raw_id", [False, True])
def test_text_comes_back_the_same(raw_id):
    module = spirv.assemble(TEXT)
    assert words(spirv.assemble(spirv.disassemble(module, raw_id=raw_id))) == words(module)


def test_what_the_grammar_lacks_survives_both_forms():
    numbers = words(spirv.assemble(TEXT))
    numbers[3] += 1
    numbers[7:7] = [0x20011, 99999, 0x37001, numbers[3] - 1, 5, 0x40047, 1, 88888, 3]
    module = spirv.read(struct.pack(f"<{len(numbers)}I", *numbers))
    assert words(module) == numbers
    assert words(spirv.assemble(spirv.disassemble(module))) == numbers
    assert words(spirv.assemble(spirv.disassemble(module, header=False)))[3:] == numbers[3:]


def test_a_new_name_does_not_take_an_id_that_raw_words_define():
    module = spirv.assemble("%1 = OpTypeVoid\n!0x00027001 !2\n%added = OpTypeBool")
    assert module.globals[-1].id == 3


def test_the_operands_of_an_unknown_set_keep_their_values():
    text = '%7 = OpExtInstImport "Vendor.new"\n%3 = OpTypeVoid\n%9 = OpExtInst %3 %7 !4 !3 !1000'
    module = spirv.assemble(text)
    assert words(spirv.assemble(spirv.disassemble(module))) == words(module)


@pytest.mark.parametrize(
    "line",
    [
        'OpSource !99 1 %1 "text"',
        "%3 = OpTypeImage %1 !99 0 0 0 1 !0",
        "%3 = OpExtInst %1 %2 DebugPrintf %1 %1",
        "%3 = OpExtInst %1 %2 77 %1 %1",
        "OpDecorate %1 FPMaxErrorDecorationINTEL 0.5",
        "%3 = OpTypeCooperativeMatrixKHR %1 %1 %1 %1 %1",
    ],
)
def test_recent_and_newer_operands_leave_the_ids_known(line):
    module = spirv.assemble(f'%1 = OpTypeVoid\n%2 = OpExtInstImport "NonSemantic.DebugPrintf"\n{line}')
    assert module.globals[-1].is_understood
    assert spirv.disassemble(module, raw_id=True).splitlines()[-1].strip() == line


def test_an_alias_means_the_same():
    assert spirv.assemble("%1 = OpTypeAccelerationStructureNV").globals[0].op == "OpTypeAccelerationStructureKHR"


@pytest.mark.parametrize(
    ("declaration", "literal", "encoded", "printed"),
    [
        ("Int 8 1", "-2", [0xFFFFFFFE], "-2"),
        ("Int 32 1", "0x80000000", [0x80000000], "-2147483648"),
        ("Int 64 0", "4294967298", [2, 1], "4294967298"),
        ("Float 16", "1.5", [0x3E00], "0x1.8p+0"),
        ("Float 16 BFloat16KHR", "1.5", [0x3FC0], "0x1.8p+0"),
        ("Float 8 Float8E4M3EXT", "448", [0x7E], "0x1.cp+8"),
        ("Float 8 Float8E5M2EXT", "-0.5", [0xB8], "-0x1p-1"),
        ("Float 32", "0.1", [0x3DCCCCCD], "0.100000001"),
        ("Float 32", "-0", [0x80000000], "-0"),
        ("Float 32", "1.00000005960464477539062500001", [0x3F800001], "1.00000012"),  # wrong if rounded twice
        ("Float 32", "0x1p-149", [1], "0x1p-149"),
        ("Float 32", "-0x1.8p+128", [0xFFC00000], "-0x1.8p+128"),
        ("Float 64", "1e100", [0x2594C37D, 0x54B249AD], "1e+100"),
    ],
)
def test_literals(declaration, literal, encoded, printed):
    module = spirv.assemble(f"%t = OpType{declaration}\n%c = OpConstant %t {literal}")
    assert module.globals[1].operands == encoded
    assert spirv.disassemble(module).split()[-1] == printed


@pytest.mark.parametrize("kind", ["8 Float8E4M3EXT", "8 Float8E5M2EXT", "16 BFloat16KHR", "16", "32", "64"])
def test_every_float_prints_exactly(kind):
    width = int(kind.split()[0])
    rng = random.Random(width)
    patterns = [rng.getrandbits(width) >> rng.choice((0, 0, 9, 12)) for _ in range(300)]
    raw = [f"!{bits & 0xFFFFFFFF}" + f" !{bits >> 32}" * (width == 64) for bits in patterns]
    module = spirv.assemble(
        f"%t = OpTypeFloat {kind} " + " ".join(f"%c{n} = OpConstant %t {x}" for n, x in enumerate(raw))
    )
    assert words(spirv.assemble(spirv.disassemble(module))) == words(module)


@pytest.mark.parametrize(
    "line",
    [
        "OpSwitch %2 %3 -5000000000 %4 1 %5",
        "OpStore %2 %2 Volatile|Aligned 16",
        "%3 = OpSpecConstantOp %1 CompositeExtract %2 1",
        'OpSourceExtension "a \\"quoted\\" \\\\ ; é"',
    ],
)
def test_operands_that_depend_on_others(line):
    module = spirv.assemble(f"%1 = OpTypeInt 64 1\n%2 = OpUndef %1\n{line}")
    assert spirv.disassemble(module, raw_id=True).splitlines()[-1].strip() == line


def test_friendly_names_are_distinct():
    text = 'OpName %a "x y"\nOpName %b "x_y"\nOpName %c "4"\n%t = OpTypeInt 32 1\n%a = OpUndef %t\n%b = OpUndef %t\n'
    printed = spirv.disassemble(spirv.assemble(text + "%c = OpUndef %t\n%d = OpConstant %t -1"), header=False)
    assert [line.split()[0] for line in printed.splitlines()[3:]] == ["%int", "%x_y", "%x_y_0", "%4_0", "%int_n1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("OpNop\n  OpCapabilty Shader", "2:3: error: unknown opcode 'OpCapabilty'; did you mean 'OpCapability'"),
        ("OpCapability Shadr", "1:14: error: unknown Capability 'Shadr'"),
        ("; Version: 1.7\nOpNop", "1:12: error: version 1.7 is none of"),
        ("OpTypeVoid", "1:1: error: OpTypeVoid needs a result"),
        ("%t = OpTypeInt 32", "1:6: error: OpTypeInt ends where"),
        ("%t = OpTypeVoid 3", "1:17: error: expected the next instruction"),
        ("%t = OpTypeInt 8 0\n%c = OpConstant %t 256", "2:20: error: 256 does not fit"),
        ('OpName %x "open', "1:11: error: this string has no closing quote"),
        ("%f = OpFunction %t None %s", "1:1: error: truncated: function %2 has no OpFunctionEnd"),
    ],
)
def test_bad_text(text, message):
    with pytest.raises(Error, match=f"^x.spvasm:{message}"):
        spirv.assemble(text, "x.spvasm")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "0: the file is empty"),
        (lambda data: b"#version 450", "0: not a SPIR-V binary"),
        (lambda data: data[:12], "3: truncated in the header"),
        (lambda data: data[:26], "6: truncated in the middle of a word"),
        (lambda data: data[:24], "5: truncated: OpCapability takes 2 words"),
        (lambda data: data[:5] + b"\7" + data[6:], "1: the version word"),
        (lambda data: data[:22] + b"\0" + data[23:], "5: OpCapability has a word count of 0"),
    ],
)
def test_bad_binaries(damage, message):
    with pytest.raises(Error, match=f"^x.spv: at word {message}"):
        spirv.read(damage(spirv.write(spirv.assemble(TEXT))), "x.spv")
