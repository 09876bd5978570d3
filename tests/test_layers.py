"""A package imports only from those before it."""

import ast
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src" / "fusewright"
DOCUMENT = Path(__file__).parents[1] / "docs" / "architecture.md"


def layers():
    """Each package's row in the architecture page's table."""
    section = DOCUMENT.read_text().partition("## Packages")[2].partition("\n## ")[0]
    rows = [line.split("|")[1] for line in section.splitlines() if line.startswith("| `")]
    return {name.strip(" `"): number for number, row in enumerate(rows) for name in row.split(",")}


def imports():
    for path in sorted(SOURCE.rglob("*.py")):
        package = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())) if not package.startswith("__") else ():
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
            for name in [f"{node.module}.{name}" for name in names] if isinstance(node, ast.ImportFrom) else names:
                if name.startswith("fusewright."):
                    yield package, name.split(".")[1]


def test_imports_go_one_way():
    rows = layers()
    assert {(user, used) for user, used in imports() if rows[used] > rows[user]} == set()


def test_no_pass_leans_on_the_interpreter_that_judges_it():
    assert {user for user, used in imports() if used == "reference"} == {"reference", "api"}


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, fusewright; print({'numpy', 'llvmlite', 'typer', 'rich'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
