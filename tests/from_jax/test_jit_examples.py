import doctest
import importlib.util
import re
from pathlib import Path

import pytest

pytest.importorskip("jax")

ROOT = Path(__file__).parents[2]


def test_the_page_prints_what_it_shows():
    results = doctest.testfile(str(ROOT / "docs" / "jax.md"), module_relative=False)
    assert results.attempted and not results.failed


@pytest.fixture
def gpt2():
    for package in ("huggingface_hub", "safetensors", "tokenizers"):
        pytest.importorskip(package, reason=f"the model cannot be had without {package}")
    specification = importlib.util.spec_from_file_location("gpt2", ROOT / "examples" / "gpt2.py")
    specification.loader.exec_module(example := importlib.util.module_from_spec(specification))
    try:
        for name in example.FILES:
            example.hf_hub_download(example.MODEL, name)
    except Exception as error:  # each version of the client has errors of its own
        pytest.skip(f"{example.MODEL} cannot be had from Hugging Face: {error}")
    return example


def test_gpt2_goes_on_counting_on_both_compilers(gpt2, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["gpt2.py", "1, 2, 3, 4, 5, 6,", "--tokens", "5", "--rounds", "1"])
    gpt2.main()
    printed = capsys.readouterr().out
    assert printed.startswith("1, 2, 3, 4, 5, 6, 7, 8, 9\n")
    assert re.findall(r"(\w+) +[0-9.]+ tokens a second", printed) == ["XLA", "Fusewright"]
