"""The typed builder, by running what it writes; and modules in units."""

import ctypes
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_double,
    c_int8,
    c_int32,
    c_int64,
    c_uint8,
    c_void_p,
)

import pytest

from fusewright.backends.cpu.extensions import Extension
from fusewright.backends.llvm import builder as b
from fusewright.backends.llvm.symbols import module_text, unit_text


class Pair(Structure):
    _fields_ = (("small", c_int8), ("real", c_double))


class Record(Pair):
    _fields_ = (("flag", c_bool), ("pairs", Pair * 2), ("byte", c_uint8), ("step", CFUNCTYPE(c_int32, c_int32)))


def loaded(function):
    return CFUNCTYPE(function.returns, *function.params)(Extension([function], None).load().address(function.name))


def test_python_and_native_code_see_the_same_fields():
    @b.function(c_int64, POINTER(Record))
    def use(record):
        record.pairs[1] = record
        record.pairs[0].real, record.flag = 0.1, record.byte
        b.at(record).byte.value += 1
        return record.step(b.cast(record.small, c_int32) + record.byte)

    record = Record(-3, 2.5, byte=200, step=CFUNCTYPE(c_int32, c_int32)(lambda n: -n))
    assert loaded(use)(record) == -198
    assert [(pair.small, pair.real) for pair in record.pairs] == [(0, 0.1), (-3, 2.5)] and record.flag is True


@pytest.mark.parametrize(("ctype", "expected"), [(c_int8, [-3, -1, -4, 1]), (c_uint8, [124, 1, 124, 0])])
def test_operators_follow_the_sign_of_the_type(ctype, expected):
    @b.function(None, ctype, POINTER(c_int64))
    def compute(x, results):
        results[0], results[1], results[2], results[3] = x // 2, x % 2, x >> 1, x < 0

    loaded(compute)(-7, results := (c_int64 * 4)())
    assert list(results) == expected


def test_blocks_nest():
    @b.function(c_int64, c_int64)
    def total(count):
        so_far = b.variable(c_int64, 0)
        with b.each(count, start=1) as n:
            with b.unless(n % 4):
                b.again()
            with b.when(n > 8):
                b.leave()
            with b.otherwise():
                for case in b.switch(n, 3):
                    so_far.value += 10**case
        with b.when(so_far.value == 0):
            b.ret(-1)
        return so_far.value

    assert list(map(loaded(total), [0, 2, 4, 99])) == [-1, 10, 210, 510]


def test_strings_variadic_calls_and_bound_records():
    snprintf, shared = b.External("snprintf", c_int32, c_char_p, c_int64, c_char_p, ...), c_int64(40)

    @b.function(None, c_char_p)
    def spell(text):
        snprintf(text, 32, b'"%s" %ld', b"\\", b.atomic_add(b.bound("shared", shared)(), 2))

    loaded(spell)(text := ctypes.create_string_buffer(32))
    assert (text.value, shared.value) == (b'"\\" 40', 42)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda pair: pair.large, "Pair has no field 'large'"),
        (lambda pair: 1 if pair.small else 0, "not known yet"),
        (lambda pair: b.External("f", None, POINTER(Record))(pair), "expected .*Record"),
        (lambda pair: b.External("f", None, c_int64)(pair), "expected .*i64"),
        (lambda pair: b.External("f", None)(pair), "takes 0 arguments"),
    ],
)
def test_mistakes_show_as_the_code_is_written(write, message):
    with pytest.raises((TypeError, AttributeError), match=message):
        module_text([b.Function("wrong", write, c_int64, POINTER(Pair))])


def test_a_unit_declares_what_it_uses_and_has_its_own_copy_of_a_constant():
    inner = b.Function("inner", lambda: 1, c_int64)
    outer = b.Function("outer", lambda: inner() + b.External("atol", c_int64, c_void_p)(b"12"), c_int64)
    lines = unit_text([outer]).splitlines()
    assert [line.partition("(")[0] for line in lines if line.startswith(("def", "dec"))] == [
        "define i64 @outer",
        "declare i64 @inner",
        "declare i64 @atol",
    ]
    assert sum("= internal constant" in line for line in lines) == 1
