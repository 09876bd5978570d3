import re
import subprocess
import sys

import pytest
from backends.gpu.targets import VULKAN
from programs import program
from typer.testing import CliRunner

from fusewright.api.targets import TARGETS
from fusewright.tools.cli.commands import app
from fusewright.tools.cli.devices import devices


def test_each_target_has_a_device_or_a_reason():
    listing = subprocess.run(
        [sys.executable, "-m", "fusewright", "devices"], capture_output=True, text=True, check=True
    )
    assert re.findall(r"^(\S+) +(?:0|none) +\w", listing.stdout, re.M) == list(TARGETS)


def test_a_target_that_runs_lists_its_device(target, capsys):
    devices()
    assert re.search(rf"^{target} +0 +\w", capsys.readouterr().out, re.M)


@pytest.mark.parametrize("target", VULKAN, indirect=True)
def test_a_command_takes_a_device_by_its_number(target):
    command = ["run", "-", "--target", target, "--device"]
    first, missing = (CliRunner().invoke(app, [*command, n], program("x = f32[2] parameter(0)")) for n in ("0", "99"))
    assert first.exit_code == 0 and "no device 99" in str(missing.exception)
