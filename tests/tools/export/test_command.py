"""The command, its header, and what it refuses."""

import os
import re
import shutil
import sys
from dataclasses import replace

import pytest
from tools.export.running import call

import fusewright as fw
from fusewright.backends.cpu import processors
from fusewright.tools.cli import main

SQUARE = "ENTRY m { x = f32[64] parameter(0)  ROOT y = f32[64] multiply(x, x) }"
ELF_MACHINES = {"x86_64": 62, "aarch64": 183}


@pytest.fixture
def export(tmp_path, monkeypatch, capsys):
    """Gives the exit status and the message. The folder is empty at first, as the program is kept beside it."""
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")
    monkeypatch.delenv("CC", raising=False)

    def export(text, *arguments):
        (tmp_path / "program").write_text(text)
        monkeypatch.setattr(sys, "argv", ["fusewright", "export", "../program", *arguments])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert not printed.out
        return stopped.value.code, printed.err

    return export


def read(name):
    with open(name, "rb") as file:
        return file.read()


def test_an_object_needs_no_tools_and_is_the_same_each_time(export, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert export(SQUARE, "-o", "model.o") == (0, "")
    first = read("model.o"), read("model.h")
    assert export(SQUARE, "-o", "model.o") == (0, "")
    assert sorted(os.listdir()) == ["model.h", "model.o"] and (read("model.o"), read("model.h")) == first
    assert b"pthread" not in first[0]


def test_the_pool_starts_and_ends_by_sections_that_every_linker_knows(export, native):
    assert export(SQUARE, "-o", "model.o", "--threads", "2") == (0, "")
    sections = call("readelf", "-SW", "model.o")
    assert b" INIT_ARRAY " in sections and b" FINI_ARRAY " in sections


def test_another_system_needs_a_triple(export, monkeypatch):
    host = replace(processors._host(), triple="arm64-apple-darwin24")
    monkeypatch.setattr(processors, "_host", lambda: host)
    status, message = export(SQUARE, "-o", "model.o")
    assert status == 1 and "is for Linux" in message
    assert export(SQUARE, "-o", "model.o", "--triple", "aarch64-linux-gnu") == (0, "")


def test_a_library_shows_one_symbol_and_needs_only_the_c_libraries(export, native):
    assert export(SQUARE, "-o", "model.so", "--threads", "2") == (0, "")
    assert call("nm", "-D", "--defined-only", "model.so").split()[1:] == [b"T", b"model_run"]
    needed = re.findall(rb"NEEDED.*\[(\w+)", call("readelf", "-d", "model.so"))
    assert needed and set(needed) <= {b"libc", b"libm", b"libpthread"}
    assert re.search(rb"GNU_STACK.* RW ", call("readelf", "-lW", "model.so"))


@pytest.mark.parametrize(
    ("flags", "isa", "arch"),
    [
        ("--triple aarch64-linux-gnu", "aarch64", "generic"),
        ("--triple aarch64-unknown-linux-musl --arch neoverse-n1", "aarch64", "neoverse-n1"),
        ("--triple arm64", "aarch64", "generic"),
        ("--arch cortex-a72", "aarch64", "cortex-a72"),
        ("--triple x86_64-pc-linux-gnu", "x86_64", "x86-64"),
        ("--arch znver4", "x86_64", "znver4"),
    ],
)
def test_triple_and_arch(export, flags, isa, arch):
    assert export(SQUARE, "-o", "model.o", *flags.split()) == (0, "")
    assert read("model.o")[:4] == b"\x7fELF" and read("model.o")[18] == ELF_MACHINES[isa]
    assert re.search(f"for {isa}-.* processor {arch}\\.", read("model.h").decode())


def test_an_object_does_not_depend_on_what_was_exported_before(export):
    made = set()
    for threads in "21" * 15:  # LLVM's target machine outlives them, and memory is soon used again
        export(SQUARE, "-o", "model.o", "--threads", threads)
        made.add(read("model.o"))
    assert len(made) == 2


def test_a_named_arch_does_not_depend_on_this_machine(export, monkeypatch):
    export(SQUARE, "-o", "model.o", "--arch", "x86-64")
    narrow = read("model.o")
    export(SQUARE, "-o", "model.o", "--arch", "x86-64-v4")
    wide = read("model.o")
    monkeypatch.setattr(processors, "_host_features", lambda: {"avx512f": False, "fma": False})
    export(SQUARE, "-o", "model.o", "--arch", "x86-64-v4")
    assert narrow != wide == read("model.o")


def test_the_header_is_c_and_cpp_and_names_stay_text(native):
    if not shutil.which("c++"):
        pytest.skip("needs c++")
    name = '*/ #error "\\ ??/\n\t%s{0}é\x001'
    b = fw.Builder("plain")
    entry = b.build(b.tuple(b.parameter("c64[2,3]"), b.parameter("(s4[], bf16[0,7])"))).entry
    entry.parameters[0].name = entry.root.name = name
    native.export(fw.Module(name, entry), "int.o")
    native.export(fw.parse("ENTRY m { ROOT none = () tuple() }"), "empty.o")
    (native.folder / "show.c").write_text("""
        #include <stdio.h>
        #include "int.h"
        #include "empty.h"
        static const long dims[] = int_ARG0_DIMS, scalar[] = int_ARG1_DIMS, sizes[] = int_RESULT_BYTES;
        static const long none[] = empty_ARG_BYTES;
        static char scratch[empty_SCRATCH_BYTES];
        int main(void) {
          printf("%d %d %d %s %d ", int_ARG_COUNT, int_RESULT_COUNT, empty_ARG_COUNT, int_ARG0_TYPE, int_ARG1_RANK);
          printf("%ld %ld %ld %ld %ld %ld %ld|", dims[0], dims[1], *scalar, sizes[0], sizes[1], sizes[2], *none);
          fwrite(int_PROGRAM int_ARG0_NAME int_RESULT2_NAME, sizeof int_PROGRAM int_ARG0_NAME int_RESULT2_NAME - 1, 1,
                 stdout);
          return empty_run(0, 0, scratch) + !int_run(0, 0, 0);
        }
    """)
    for language in (["-std=c89"], ["-x", "c++", "-std=c++11"]):
        strict = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
        native.build(*language, *strict, "show.c", "-x", "none", "int.o", "empty.o", "-o", "show")
        assert native.execute("show").decode() == f"3 3 0 c64 0 2 3 1 48 1 0 0|{name * 3}[1][1]"


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ('c = f32[4,4] custom-call(x), custom_call_target="mine"', "custom-call 'c' to mine"),
        (
            'c = f32[4,4] custom-call(x), custom_call_target="xla_ffi_python_cpu_callback"',
            "xla_ffi_python_cpu_callback",
        ),
        ('c = (f32[4,4], f32[4], s32[]) custom-call(x), custom_call_target="lapack_ssytrd_ffi"', "lapack_ssytrd_ffi"),
        ("c = (f32[4], token[]) infeed(t)", "infeed 'c'"),
        ("c = token[] outfeed(x, t), outfeed_shape=f32[4,4]", "outfeed 'c'"),
    ],
)
def test_a_host_call_is_refused_by_name_and_line(export, line, named):
    text = f"ENTRY m {{\n  x = f32[4,4] parameter(0)\n  t = token[] after-all()\n  ROOT {line}\n}}"
    status, message = export(text, "-o", "model.o")
    assert status == 1 and re.match(rf"\.\./program:4:\d+: error: cannot export .*{named}.*host call", message)
    assert not os.listdir()


@pytest.mark.parametrize(
    ("count", "line", "said"),
    [
        ("", "f32[8] all-gather(x), dimensions={0}, replica_groups={{0,1}}", r"4:\d+: .* export all-gather 'c'"),
        (", replica_count=2", "f32[4] collective-broadcast(x)", r"4:\d+: .* export collective-broadcast 'c'"),
        (", replica_count=2", "u32[] replica-id()", r"1:\d+: .* export a program for 2 devices"),
    ],
)
def test_a_program_for_several_devices_is_refused(export, count, line, said):
    text = f"HloModule m{count}\nENTRY m {{\n  x = f32[4] parameter(0)\n  ROOT c = {line}\n}}"
    status, message = export(text, "-o", "model.o")
    assert status == 1 and re.match(rf"\.\./program:{said}", message)


def test_a_refusal_reaches_into_functions_and_names_each_kind(export):
    text = """
    func.func @main(%x: tensor<f32>) -> tensor<f32> {
      %0 = stablehlo.custom_call @first(%x) : (tensor<f32>) -> tensor<f32>
      %1 = call @inner(%0) : (tensor<f32>) -> tensor<f32>
      return %1 : tensor<f32>
    }
    func.func private @inner(%x: tensor<f32>) -> tensor<f32> {
      %0 = stablehlo.custom_call @second(%x) : (tensor<f32>) -> tensor<f32>
      return %0 : tensor<f32>
    }"""
    status, message = export(text, "-o", "model.o")
    assert status == 1 and re.match(r"\.\./program:3:\d+: .* to first: .* also has second\n", message)


def test_calls_that_compile_to_plain_code_are_not_refused(export):
    text = """ENTRY m {
      x = f32[4,4] parameter(0)
      marked = f32[4,4] custom-call(x), custom_call_target="Sharding"
      own = f32[4,4] all-gather(marked), dimensions={0}, replica_groups={{0}}
      factor = f32[4,4] cholesky(own), lower=true
      ROOT top = (f32[4,2], s32[4,2]) custom-call(factor), custom_call_target="TopK"
    }"""
    assert export(text, "-o", "model.o") == (0, "")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("-o my-model.o", "must be a C identifier; try 'my_model.o'"),
        ("-o 3d.v2.so", "try 'model_3d_v2.so'"),
        ("-o modèle.o", "try 'mod_le.o'"),
        ("-o model.h", "must be NAME.so"),
        ("-o -", "must be NAME.so"),
        ("-o missing/model.o", "cannot write missing/model.o: no such file"),
        ("-o model.o --arch haswel", "did you mean 'haswell'"),
        ("-o model.o --triple riscv64-linux-gnu", "unsupported triple 'riscv64-linux-gnu'"),
        ("-o model.o --triple arm64-apple-darwin", "unsupported triple"),
        ("-o model.o --triple aarch64-linux-gnu --arch haswell", "'haswell' is an x86_64 processor"),
        ("-o model.o --threads 5000", "from 1 to 1024"),
    ],
)
def test_bad_options(export, flags, said):
    status, message = export(SQUARE, *flags.split())
    assert status == 1 and said in message and not os.listdir()


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("PATH", "", "needs a linker; install cc"),
        ("CC", "no-such-compiler", "'no-such-compiler', which was not found"),
        ("CC", "'cc", "no closing quotation"),
        ("CC", "sh -c 'echo no room >&2; exit 3'", "(exit status 3):\nno room"),
    ],
)
def test_a_failed_link_leaves_the_earlier_files(export, monkeypatch, variable, value, said):
    for name in ("model.so", "model.h"):
        with open(name, "w") as file:
            file.write("earlier")
    monkeypatch.setenv(variable, value)
    status, message = export(SQUARE, "-o", "model.so")
    assert status == 1 and said in message
    assert {name: read(name) for name in os.listdir()} == {"model.so": b"earlier", "model.h": b"earlier"}


def test_no_code_is_written_without_its_header(export):
    os.mkdir("model.h")
    status, message = export(SQUARE, "-o", "model.o")
    assert status == 1 and "cannot write model.h" in message and os.listdir() == ["model.h"]
