import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[2]


def canonical(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


def test_every_package_that_the_source_imports_is_declared():
    modules = {
        name.split(".")[0] for file in ROOT.glob("src/**/*.py") for name in imported_by(file)
    }
    # Only pytest itself imports the module that imports pytest.
    modules -= {*sys.stdlib_module_names, "pyscheduler", "pytest"}
    distributions = packages_distributions()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = project["dependencies"] + project["optional-dependencies"]["charts"]
    declared = {canonical(re.match(r"[\w.-]+", each)[0]) for each in required}
    assert {canonical(distributions[module][0]) for module in modules} - declared == set()
