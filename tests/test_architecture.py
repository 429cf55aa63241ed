import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = sorted((ROOT / "segcore").rglob("[!_]*.py"))


def read_package_ranks():
    """Return each package's row in the table of docs/architecture.md, counted from the bottom."""
    section = (ROOT / "docs/architecture.md").read_text().split("## Packages")[1]
    cells = re.findall(r"^\| (`.*?) \|", section.split("\n## ")[0], re.MULTILINE)
    rows = enumerate(reversed(cells))
    return {name: rank for rank, cell in rows for name in re.findall(r"`(\w+)", cell)}


def iter_imported_packages(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("segcore."):
            yield node.module.split(".")[1]


def test_packages_import_only_from_lower_rows_of_the_documented_table():
    ranks, violations = read_package_ranks(), set()
    for path in SOURCES:
        package = path.relative_to(ROOT / "segcore").with_suffix("").parts[0]
        for imported in set(iter_imported_packages(path)) - {package}:
            if ranks[imported] >= ranks[package]:
                violations.add((str(path.relative_to(ROOT)), imported))
    assert not violations
