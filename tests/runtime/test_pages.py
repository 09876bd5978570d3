"""The examples in the docs, and the example program."""

import doctest
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["builder.md", "feeds.md", "runtime.md", "usage.md"])
def test_a_pages_examples_print_what_it_shows(page):
    results = doctest.testfile(str(ROOT / "docs" / page), module_relative=False, optionflags=doctest.ELLIPSIS)
    assert results.attempted and not results.failed


def test_the_streamed_training_loop_learns(capsys):
    runpy.run_path(str(ROOT / "examples" / "train_from_a_stream.py"), run_name="__main__")
    first, *_, last, on_new_data = map(float, re.findall(r"loss (\S+)", capsys.readouterr().out))
    assert max(last, on_new_data) < first / 4
