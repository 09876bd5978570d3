import os
import signal

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

os.environ["FUSEWRIGHT_VERIFY"] = "1"  # after every pass, in the processes that tests start too

# CI installs everything, so there a skip means that something went untested.
SKIPS_ARE_FAILURES = bool(os.environ.get("FUSEWRIGHT_NO_SKIPS"))


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def _interruptible():
    """A job started in the background ignores Ctrl-C, and the tests that send it would never end."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def _forbid_skip(report):
    if SKIPS_ARE_FAILURES and report.skipped and "real GPU" not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"skipped, where only a missing GPU allows that: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))
