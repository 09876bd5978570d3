import re
import subprocess
import sys

from fusewright.cli.devices import devices
from fusewright.targets import TARGETS


def test_each_target_has_a_device_or_a_reason():
    listing = subprocess.run(
        [sys.executable, "-m", "fusewright", "devices"], capture_output=True, text=True, check=True
    )
    assert re.findall(r"^(\S+) +(?:0|none) +\w", listing.stdout, re.M) == list(TARGETS)


def test_a_target_that_runs_lists_its_device(target, capsys):
    devices()
    assert re.search(rf"^{target} +0 +\w", capsys.readouterr().out, re.M)
