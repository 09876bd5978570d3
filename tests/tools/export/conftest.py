import pytest
from tools.export.running import Machine


def available(machine):
    if machine.missing:
        pytest.skip(f"needs {', '.join(machine.missing)}")
    return machine


@pytest.fixture
def native(tmp_path):
    return available(Machine(tmp_path))


@pytest.fixture(params=[None, "aarch64"], ids=["native", "aarch64"])
def machine(request, tmp_path):
    return available(Machine(tmp_path, request.param))
