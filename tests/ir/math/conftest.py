import platform

import numpy as np
import pytest

import fusewright as fw
from fusewright.ir.graph.dtypes import BY_NUMPY


@pytest.fixture(autouse=True)
def quiet_references():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(params=["native", "no-fma"])
def arch(request):
    if request.param == "native":
        return None
    if platform.machine().lower() not in ("x86_64", "amd64"):
        pytest.skip("only x86-64 has a baseline without fused multiply-add")
    return "x86-64"


@pytest.fixture
def run():
    """Compile and run instructions over vectors named x, y and z. Each is a type and a call, and gives one result."""

    def run(instructions, *arrays, prelude="", **options):
        def shape(dtype):
            return f"{BY_NUMPY[np.dtype(dtype)]}[{arrays[0].size}]"

        lines = [f"{name} = {shape(a.dtype)} parameter({at})" for at, (name, a) in enumerate(zip("xyz", arrays))]
        lines.append(prelude.replace("[N]", f"[{arrays[0].size}]"))
        lines += [f"r{at} = {shape(dtype)} {call}" for at, (dtype, call) in enumerate(instructions)]
        shapes = ", ".join(shape(dtype) for dtype, _ in instructions)
        lines.append(f"ROOT all = ({shapes}) tuple({', '.join(f'r{at}' for at in range(len(instructions)))})")
        return fw.compile("HloModule m\nENTRY main {\n" + "\n".join(lines) + "\n}", **options)(*arrays)

    return run


@pytest.fixture
def assert_same():
    """Equal values, with the same signs of zero, and NaN in the same places."""

    def assert_same(got, want, *inputs):
        assert got.dtype == want.dtype
        got, want = (a.astype("f8") if "float" in a.dtype.name else a for a in (got, want))
        same = got == want
        if got.dtype.kind == "f":
            same = same & (np.signbit(got) == np.signbit(want)) | np.isnan(got) & np.isnan(want)
        at = same.argmin()
        assert same.all(), f"{[a[at] for a in inputs]} gave {got[at]}, not {want[at]} ({(~same).sum()} differ)"

    return assert_same
