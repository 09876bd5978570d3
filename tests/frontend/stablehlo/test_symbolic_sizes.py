"""Programs whose parameters have `?` for a size."""

import itertools

import numpy as np
import pytest

import fusewright as fw
from fusewright.api import symbolic

# The mean of each pair of neighbours, and the count of pairs, which a function works out from a shape.
PAIRS = """
func.func @main(%x: tensor<?xf32>) -> (tensor<?xf32>, tensor<i32>) {
  %half, %odd = call @halve(%x) : (tensor<?xf32>) -> (tensor<i32>, tensor<i32>)
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %even = stablehlo.compare EQ, %odd, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
  stablehlo.custom_call @shape_assertion(%even, %half, %odd) {error_message = "{0} pairs and {1} over"}
    : (tensor<i1>, tensor<i32>, tensor<i32>) -> ()
  %means = call @means(%half, %x) : (tensor<i32>, tensor<?xf32>) -> tensor<?xf32>
  return %means, %half : tensor<?xf32>, tensor<i32>
}
func.func private @halve(%x: tensor<?xf32>) -> (tensor<i32>, tensor<i32>) {
  %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>
  %two = stablehlo.constant dense<2> : tensor<i32>
  %half = stablehlo.divide %n, %two : tensor<i32>
  %odd = stablehlo.remainder %n, %two : tensor<i32>
  return %half, %odd : tensor<i32>, tensor<i32>
}
func.func private @means(%n: tensor<i32>, %x: tensor<?xf32>) -> tensor<?xf32> {
  %rows = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
  %columns = stablehlo.constant dense<2> : tensor<1xi32>
  %shape = stablehlo.concatenate %rows, %columns, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  %pairs = stablehlo.dynamic_reshape %x, %shape : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x2xf32>
  %weights = stablehlo.constant dense<0.5> : tensor<2xf32>
  %means = stablehlo.dot %pairs, %weights : (tensor<?x2xf32>, tensor<2xf32>) -> tensor<?xf32>
  return %means : tensor<?xf32>
}
"""


def ramp(*dims):
    return np.arange(np.prod(dims), dtype=np.float32).reshape(dims)


@pytest.mark.parametrize("target", ["cpu", "interpreter", "cuda-sim"])
def test_one_executable_takes_any_size(target):
    pairs = fw.compile(PAIRS, target=target)
    for size in (4, 0, 10, 4):
        means, count = pairs(ramp(size))
        assert (means.tolist(), count) == ([n + 0.5 for n in range(0, size, 2)], size // 2)


def test_the_cache_tells_sizes_apart():
    for size, was_cached in ((6, False), (8, False), (6, True)):
        version = fw.compile(PAIRS).specialize(ramp(size))
        assert (version.was_cached, version(ramp(size))[1]) == (was_cached, size // 2)


def test_the_versions_used_last_are_kept(monkeypatch):
    monkeypatch.setattr(symbolic, "KEPT_VERSIONS", 2)
    pairs = fw.compile(PAIRS, target="interpreter")
    first, second, again, _ = (pairs.specialize(ramp(size)) for size in (2, 4, 2, 6))
    assert first is again is pairs.specialize(ramp(2))
    assert second is not pairs.specialize(ramp(4))


def test_text_is_that_of_the_last_call():
    pairs = fw.compile(PAIRS, target="interpreter")
    with pytest.raises(fw.Error, match="symbolic sizes; call it first"):
        pairs.emit("hlo")
    for size in (6, 8, 6):
        pairs(ramp(size))
        assert f"f32[{size // 2},2]" in pairs.emit("hlo")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([ramp(7)], r"<string>:6:3: error: 3 pairs and 1 over\n"),
        ([ramp(2, 2)], r"parameter 0 \('x'\) must be tensor<\?xf32>, but got the sizes \[2, 2\]"),
        ([np.zeros(2)], "its dtype is float64"),
        ([[1.0, 2.0]], "must be an array"),
        ([], "takes 1 argument, but got 0"),
        ([ramp(2), ramp(2)], "takes 1 argument.*but got 2"),
    ],
)
def test_wrong_arguments_are_refused(args, message):
    with pytest.raises(fw.Error, match=message):
        fw.compile(PAIRS, target="interpreter")(*args)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "%n = stablehlo.get_dimension_size %x, dim = 0",
            "%first = stablehlo.slice %x [0:1] : (tensor<?xf32>) -> tensor<1xf32> %n = stablehlo.convert %x",
            r":12:.*convert gives",
        ),
        (
            "stablehlo.dynamic_reshape %x, %shape : (tensor<?xf32>, tensor<2xi32>)",
            "stablehlo.reshape %x : (tensor<?xf32>)",
            ":22:.*tensor<.x2xf32>",
        ),
        ("dense<2> : tensor<1xi32>", "dense<-2> : tensor<1xi32>", r":22:.*given the shape \[2, -2\]"),
        ("dense<0.5> : tensor<2xf32>", "dense<0.5> : tensor<?xf32>", ":23:.*fixed sizes"),
    ],
)
def test_sizes_that_do_not_follow_are_refused_at_their_line(old, new, message):
    with pytest.raises(fw.Error, match=message):
        fw.compile(PAIRS.replace(old, new), target="interpreter")(ramp(4))


def test_a_size_that_depends_on_values_is_refused_at_its_line():
    text = """func.func @main(%n: tensor<1xi32>) -> tensor<?xf32> {
      %r = stablehlo.dynamic_iota %n, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>
      return %r : tensor<?xf32> }"""
    with pytest.raises(fw.Error, match=r":2:12: error: stablehlo.dynamic_iota takes its shape from values"):
        fw.compile(text)


def test_parsing_alone_has_no_sizes():
    with pytest.raises(fw.Error, match=r":2:17: error: the parameter '%x' is tensor<\?xf32>.*`compile` takes"):
        fw.parse(PAIRS)


@pytest.mark.parametrize("dtype", ["i8", "ui8", "i64", "i1"])
def test_sizes_fold_to_what_the_program_would_compute(dtype):
    values = {"i8": [-128, -7, -1, 0, 3, 127], "ui8": [0, 3, 200], "i64": [-(2**63), -1, 2, 2**62], "i1": [0, 1]}[dtype]
    ops = "add multiply minimum maximum and or xor" + " subtract divide remainder" * (dtype != "i1")
    pairs = list(itertools.product(values, repeat=2))
    kind = f"tensor<{len(pairs)}x{dtype}>"
    lines = [f"%{name} = stablehlo.constant dense<{list(side)}> : {kind}" for name, side in zip("ab", zip(*pairs))]
    lines += [f"%one = stablehlo.constant dense<1> : {kind} %odd = stablehlo.or %b, %one : {kind}"]
    uses = [f"{op} %a, %{b}" for op in ops.split() for b in ("b", "odd")]
    uses += ["not %a", "clamp %b, %a, %one", *(["abs %a", "sign %a", "negate %a"] * (dtype in ("i8", "i64")))]
    lines += [f"%r{n} = stablehlo.{use} : {kind}" for n, use in enumerate(uses)]
    kinds, names = ", ".join([kind] * len(uses)), ", ".join(f"%r{n}" for n in range(len(uses)))
    text = f"func.func @main(%x: tensor<?xf32>) -> ({kinds}) {{ {' '.join(lines)} return {names} : {kinds} }}"
    folded, computed = (fw.compile(each, target="interpreter") for each in (text, text.replace("?", "1")))
    np.testing.assert_equal(folded(ramp(1)), computed(ramp(1)))
    assert ("xor(" in folded.emit("hlo"), "xor(" in computed.emit("hlo")) == (False, True)
