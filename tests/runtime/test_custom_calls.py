import pytest

from fusewright.errors import Error
from fusewright.frontend.hlo.parser import parse_module
from fusewright.frontend.source import read_source
from fusewright.runtime.custom_calls import is_identity
from fusewright.runtime.host_calls import describe


def call(target, shape="f32[2]"):
    return parse_module(read_source(f'r = {shape} custom-call(f32[2] x), custom_call_target="{target}"')).entry.root


@pytest.mark.parametrize("target", ["Sharding", "xla.sdy.FuncResultSharding", "LayoutConstraint"])
def test_an_identity_must_keep_its_shape(target):
    assert is_identity(call(target))
    with pytest.raises(Error, match=r"declared as f32\[3\]"):
        is_identity(call(target, "f32[3]"))


def test_a_callback_is_no_identity():
    assert not is_identity(call("xla_python_cpu_callback"))


def test_an_unknown_target_is_refused_at_its_place():
    with pytest.raises(Error, match=r":1:12: error: .* unknown target 'Shardin'; did you mean 'Sharding'"):
        describe(call("Shardin"))


@pytest.mark.parametrize(
    ("target", "hint"),
    [
        ("cusolver_potrf_ffi", "lower for the CPU"),
        ("hip_threefry2x32_ffi", "lower for the CPU"),
        ("cube_it", "register"),
    ],
)
def test_a_program_lowered_for_a_gpu_is_told_how_to_lower(target, hint):
    with pytest.raises(Error, match=hint):
        describe(call(target))
