"""A line that is spelt like an earlier one copies it, and means just what it would alone."""

import numpy as np
import pytest

import fusewright as fw

X, Y = np.float32([1, 2, 3, 4]), np.float32([10, 30, 50, 70])


def stablehlo(*lines, returned="tensor<4xf32>"):
    head = f"func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> {returned} {{"
    return "\n".join([head, *lines, f"return %r : {returned}", "}"])


def hlo(*lines):
    return "\n".join(["ENTRY main {", "x = f32[4] parameter(0)", "y = f32[4] parameter(1)", *lines, "}"])


def run(text):
    return fw.compile(text, target="interpreter")(X, Y).tolist()


@pytest.mark.parametrize("first", ["x x", "x y"])
def test_each_has_its_own_operands(first):
    pairs = zip("abcr", map(str.split, [first, first, "y b", "c x"]))
    pairs = [(name, *operands) for name, operands in pairs]
    expected = (Y - (X - (X if first == "x x" else Y)) - X).tolist()
    assert run(stablehlo(*(f"%{n} = stablehlo.subtract %{a}, %{b} : tensor<4xf32>" for n, a, b in pairs))) == expected
    assert run(hlo(*(f"{n} = f32[4] subtract({a}, {b})" for n, a, b in pairs))) == expected


def test_an_operand_that_gives_an_attribute_is_read_each_time():
    lines = ["%one = stablehlo.constant dense<1> : tensor<1xi32>"]
    types = "(tensor<4xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<1xf32>"
    for n, name in enumerate("abr"):
        lines += [f"%{name}{end} = stablehlo.constant dense<{n + end}> : tensor<1xi32>" for end in (0, 1)]
        lines += [f"%{name} = stablehlo.real_dynamic_slice %y, %{name}0, %{name}1, %one : {types}"]
    assert run(stablehlo(*lines, returned="tensor<1xf32>")) == [50]


def test_a_copy_in_a_region_captures_its_operands():
    branch = ["%b = stablehlo.negate %y : tensor<4xf32>", "stablehlo.return %b : tensor<4xf32>"]
    lines = ["%a = stablehlo.negate %x : tensor<4xf32>", "%n = stablehlo.constant dense<0> : tensor<i32>"]
    lines += ['%r = "stablehlo.case"(%n) ({', *branch, "}) : (tensor<i32>) -> tensor<4xf32>"]
    assert run(stablehlo(*lines)) == (-Y).tolist()


def test_reductions_copy_only_one_with_the_same_combiner():
    types = "across dimensions = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<f32>"
    lines = ["%z = stablehlo.constant dense<0.0> : tensor<f32>"]
    for name, x, start, op in map(str.split, ["a x z add", "b y a add", "c x b add", "d y c maximum", "r y d add"]):
        lines += [f"%{name} = stablehlo.reduce(%{x} init: %{start}) applies stablehlo.{op} {types}"]
    assert run(stablehlo(*lines, returned="tensor<f32>")) == 340


def test_attributes_may_go_on_after_the_line():
    lines = "a = pred[4] compare(x, y), direction=LT", "r = pred[4] compare(x, y), direction=LT\n, type=TOTALORDER"
    first, second = fw.parse(hlo(*lines)).entry.instructions[2:]
    assert first.attrs != second.attrs


def test_each_has_its_own_place_and_location():
    lines = [f"%{name} = stablehlo.negate %x : tensor<4xf32> loc(#loc{n})" for n, name in enumerate("abcr")]
    locations = [f'#loc{n} = loc("model.py":{10 + n}:1)' for n in range(4)]
    made = fw.parse("\n".join([stablehlo(*lines), *locations])).entry.instructions[2:]
    assert [(each.place.line, each.metadata["source_line"]) for each in made] == [(2 + n, 10 + n) for n in range(4)]


@pytest.mark.parametrize(("operand", "cause"), [("n", "i32|s32"), ("z", "is not defined")])
def test_a_wrong_operand_is_blamed_on_its_own_line(operand, cause):
    negations = list(zip("abr", ["x", "x", operand]))
    lines = [f"%{name} = stablehlo.negate %{x} : tensor<4xf32>" for name, x in negations]
    with pytest.raises(fw.Error, match=rf":5:\d+: .*({cause})"):
        fw.parse(stablehlo("%n = stablehlo.iota dim = 0 : tensor<4xi32>", *lines))
    with pytest.raises(fw.Error, match=rf":7:\d+: .*({cause})"):
        fw.parse(hlo("n = s32[4] iota(), iota_dimension=0", *(f"{name} = f32[4] negate({x})" for name, x in negations)))
