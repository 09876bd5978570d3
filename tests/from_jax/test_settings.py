"""Options that come from the environment and from `compiler_options`, and the page for a whole script."""

import html
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import fusewright as fw

pytest.importorskip("jax")

from fusewright.jax.settings import chosen_options

TINY = np.float32(1e-40)


def test_each_variable_is_read(monkeypatch):
    given = {"TARGET": "cuda-sim", "DEVICE": "0", "ARCH": "sm_90", "THREADS": " 3 ", "MAX_UNROLL": "2", "FTZ": "True"}
    for name, text in (given | {"CONTRACT": "0", "TF32": "yes", "CACHE": "off", "WITHOUT": "fuse, cse"}).items():
        monkeypatch.setenv(f"FUSEWRIGHT_{name}", text)
    wanted = {"target": "cuda-sim", "device": 0, "arch": "sm_90", "threads": 3, "max_unroll": 2, "ftz": True}
    assert chosen_options() == wanted | {"contract": False, "tf32": True, "cache": False, "without": ["fuse", "cse"]}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("THREADS", "0", "from 1 to 1024"),
        ("THREADS", "-2", "from 1 to 1024"),
        ("FTZ", "maybe", "True or False"),
        ("TARGET", "cdua", "did you mean 'cuda'"),
        ("ARCH", "nonesuch", "nonesuch"),
        ("WITHOUT", "fuze", "did you mean 'fuse'"),
    ],
)
def test_a_bad_value_is_an_error_that_names_where_it_came_from(monkeypatch, name, text, cause):
    with pytest.raises(fw.Error, match=f"FUSEWRIGHT_{name} in compiler_options cannot be '{text}': .*{cause}"):
        fw.jit(abs, compiler_options={f"FUSEWRIGHT_{name}": text})
    monkeypatch.setenv(f"FUSEWRIGHT_{name}", text)
    with pytest.raises(fw.Error, match=f"^FUSEWRIGHT_{name} cannot be '{text}': .*{cause}"):
        fw.jit(abs)


def test_xlas_options_are_passed_over_and_a_misspelt_one_is_not():
    assert chosen_options([("xla_cpu_enable_fast_math", True), ("exec_time_optimization_effort", 1.0)]) == {}
    with pytest.raises(fw.Error, match="'fusewright_thread'; did you mean 'FUSEWRIGHT_THREADS'"):
        chosen_options([("fusewright_thread", 2)])


def test_keywords_come_before_compiler_options_and_those_before_the_environment(monkeypatch):
    def flushes(more=None, **settings):
        return fw.jit(lambda x: x * 2, **settings).lower(TINY).compile(more)(TINY) == 0

    monkeypatch.setenv("FUSEWRIGHT_FTZ", "")
    assert not flushes() and flushes({"fusewright_ftz": 1})
    monkeypatch.setenv("FUSEWRIGHT_FTZ", "1")
    assert flushes() and not flushes(compiler_options={"FUSEWRIGHT_FTZ": False})
    assert not flushes(ftz=False, compiler_options={"ftz": True})


SCRIPT = """
import jax, jax.numpy as jnp, numpy as np

@jax.jit
def heavy(x):
    return jax.lax.fori_loop(0, 9000, lambda _, x: jnp.linalg.cholesky(x), x)

def odd(x):
    return x + 1

odd.__name__ = "<b>/../&"
for _ in range(3):
    heavy(np.eye(64, dtype="f4"))
for _ in range(10):
    jax.jit(lambda x: -x)(1.0)
jax.jit(odd).lower(1.0).compile()
"""


def test_a_script_gets_a_page_of_its_programs_each_linked_to_its_report(tmp_path):
    (script := tmp_path / "slow.py").write_text(SCRIPT)
    environment = os.environ | {"JAX_PLATFORMS": "fusewright", "FUSEWRIGHT_EXPLAIN": "pages/deep"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    done = subprocess.run([sys.executable, script], env=environment, cwd=tmp_path, capture_output=True, text=True)
    index = tmp_path / "pages" / "deep" / "index.html"
    assert (done.returncode, done.stderr) == (0, f"Fusewright: where the time went is in {index}\n")
    page = index.read_text()
    rows = [re.findall(r"<td[^>]*>(.*?)</td>", row) for row in re.findall(r"<tr><td>.*", page)]
    links = [re.search(r'href="(.*?)">(.*?)<', row[0]).groups() for row in rows]
    counts = {html.unescape(name): (row[3], row[6]) for (_, name), row in zip(links, rows)}
    assert len(counts) == 3 and counts["jit_heavy"] == ("3", "1") and counts["jit__lambda"] == ("10", "10")
    shares = [float(row[1].rstrip("%")) for row in rows]
    assert shares == sorted(shares, reverse=True) and "jit__lambda 10 times" in page and "<b>" not in page
    reports = {name: (index.parent / file).read_text() for file, name in links}
    assert '"calls":9000' in reports["jit_heavy"] and "jnp.linalg.cholesky(x)" in reports["jit_heavy"]


def test_a_folder_that_cannot_be_made_is_an_error_at_once(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FUSEWRIGHT_EXPLAIN", str(tmp_path / "file" / "pages"))
    with pytest.raises(fw.Error, match="FUSEWRIGHT_EXPLAIN must name a folder"):
        fw.jit(abs)(TINY)
