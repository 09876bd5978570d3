import pytest

from fusewright.errors import Error
from fusewright.frontend.hlo.parser import parse_module
from fusewright.frontend.source import read_source
from fusewright.runtime.custom_calls import lookup


def call(target, shape="f32[2]"):
    return parse_module(read_source(f'r = {shape} custom-call(f32[2] x), custom_call_target="{target}"')).entry.root


@pytest.mark.parametrize("target", ["Sharding", "xla.sdy.FuncResultSharding", "LayoutConstraint"])
def test_an_identity_must_keep_its_shape(target):
    assert lookup(call(target)).is_identity
    with pytest.raises(Error, match=r"declared as f32\[3\]"):
        lookup(call(target, "f32[3]"))


def test_a_callback_is_no_identity():
    assert not lookup(call("xla_python_cpu_callback")).is_identity


def test_an_unknown_target_is_refused_at_its_place():
    with pytest.raises(Error, match=r":1:12: error: .* unknown target 'Shardin'; did you mean 'Sharding'"):
        lookup(call("Shardin"))
