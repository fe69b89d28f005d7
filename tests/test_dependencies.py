"""pyproject.toml declares what the package imports, and requires nothing else."""

import ast
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
MODULE_OF = {
    "mini-swe-agent": "minisweagent",
    "opentelemetry-api": "opentelemetry",
    "PyStemmer": "Stemmer",
    "scikit-learn": "sklearn",
}


def modules_of(requirements):
    names = [re.match(r"[\w.-]+", requirement)[0] for requirement in requirements]
    return {MODULE_OF.get(name, name).replace("-", "_").partition(".")[0] for name in names}


def imported():
    found = set()
    for path in (ROOT / "jevharness").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                found.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                found.add(node.module)
    return {name.partition(".")[0] for name in found} - sys.stdlib_module_names - {"jevharness"}


def test_every_import_is_declared():
    declared = modules_of(PROJECT["dependencies"])
    for extra, requirements in PROJECT["optional-dependencies"].items():
        if extra != "dev":
            declared |= modules_of(requirements)
    assert imported() - declared == set()


def test_every_required_package_is_imported():
    # One with a marker is a backport or an accelerator, which is loaded by name or by another package.
    required = [requirement for requirement in PROJECT["dependencies"] if ";" not in requirement]
    assert modules_of(required) - imported() == set()
