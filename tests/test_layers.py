"""A package imports only from those before it, and no modules import each other in a circle."""

import ast
import functools
import graphlib
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src"
DOCUMENT = Path(__file__).parents[1] / "docs" / "architecture.md"


def layers():
    """Each package's row in the architecture page's table."""
    section = DOCUMENT.read_text().partition("## Packages")[2].partition("\n## ")[0]
    rows = [line.split("|")[1] for line in section.splitlines() if line.startswith("| `")]
    return {name.strip(" `"): number for number, row in enumerate(rows) for name in row.split(",")}


@functools.cache
def imports():
    """The modules that each imports, be it inside a function or only for its types."""
    paths = {".".join(path.relative_to(SOURCE).with_suffix("").parts): path for path in SOURCE.rglob("*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    found = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                found[module].update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                found[module].update(name if name in paths else node.module for name in names)
    return {module: used & paths.keys() for module, used in found.items()}


def between_packages():
    pairs = {(*user.split(".")[1:2], *used.split(".")[1:2]) for user, row in imports().items() for used in row}
    return {pair for pair in pairs if len(pair) == 2 and pair[0] not in (pair[1], "__main__")}


def test_imports_go_one_way():
    rows = layers()
    assert {(user, used) for user, used in between_packages() if rows[used] >= rows[user]} == set()


def test_no_modules_import_each_other_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(imports()).static_order())) == len(imports())


def test_no_pass_leans_on_the_interpreter_that_judges_it():
    assert {user for user, used in between_packages() if used == "reference"} == {"api"}


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, fusewright; print({'numpy', 'llvmlite', 'typer', 'rich'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
