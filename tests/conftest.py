import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from fusewright.backends.cpu import processors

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


def pytest_addoption(parser):
    only = "only the tests for this GPU target, named as in backends/gpu/targets.py; one must be here, and a test pass"
    parser.addoption("--on", action="append", help=only)
    parser.addoption("--every", type=int, default=1, help="only one test in so many")


def pytest_configure(config):
    if config.option.on:
        from backends.gpu.targets import obstacle

        if not (found := [parameter for parameter in config.option.on if not obstacle(parameter)]):
            raise pytest.UsageError(f"no GPU was found for {' or '.join(config.option.on)}; see fusewright devices")
        config.option.on = found
    else:  # with a GPU, JAX would lower for its libraries and compute in TF32
        os.environ.setdefault("JAX_PLATFORMS", "cpu")


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        return any(isinstance(value, str) and value in config.option.on for value in values)

    items[:] = [item for item in items if not config.option.on or is_wanted(item)][:: config.option.every]


def pytest_sessionfinish(session):
    config = session.config
    if config.option.on and not session.exitstatus and not hasattr(config, "workerinput"):
        reporter = config.pluginmanager.get_plugin("terminalreporter")
        if not reporter.stats.get("passed"):
            reporter.write_line("\nerror: every test was skipped", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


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


@pytest.fixture
def any_arch(monkeypatch):
    """Code is then for the named processor, whatever this one lacks."""
    processors._host()  # which is kept, and so must be found with the true features
    monkeypatch.setattr(processors, "_host_features", dict)
