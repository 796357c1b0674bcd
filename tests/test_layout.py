import ast
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support.projects import ROOT

from studyhall.recipes.reference import render_reference

LAYERS = [
    {"launch"},
    {"datagen", "training", "eval"},
    {"environments"},
    {"agent"},
    {"inference"},
    {"corpus", "models"},
    {"recipes"},
    {"core"},
]
DEPTH_BY_PACKAGE = {package: depth for depth, packages in enumerate(LAYERS) for package in packages}
SOURCE_PATHS = [path.relative_to(ROOT) for package in DEPTH_BY_PACKAGE for path in (ROOT / package).rglob("*.py")]


def test_a_package_imports_only_from_lower_layers():
    edges = set()
    for path in SOURCE_PATHS:
        for node in ast.walk(ast.parse((ROOT / path).read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(path.parts):
                edges.add((path, node.module.split(".")[0]))
            elif isinstance(node, ast.Import | ast.ImportFrom):
                assert "studyhall" not in ast.unparse(node), f"{path} must import relatively"
    assert (Path("launch/stages/evaluation.py"), "eval") in edges
    assert [(path, name) for path, name in edges if DEPTH_BY_PACKAGE[path.parts[0]] >= DEPTH_BY_PACKAGE[name]] == []


def test_the_wheel_lists_every_subpackage():
    listed_packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed_packages) == {".".join(["studyhall", *path.parent.parts]) for path in SOURCE_PATHS}


def test_the_key_reference_is_current():
    assert (ROOT / "docs/recipe-keys.md").read_text() == render_reference(), "run `make docs`"


@pytest.mark.parametrize("file_name", ["constraints.txt", "constraints-gpu.txt"])
def test_the_constraints_pin_every_direct_and_indirect_dependency(file_name):
    lines = [line for line in (ROOT / file_name).read_text().splitlines() if not line.startswith("#")]
    assert all("==" in line and "://" not in line for line in lines)
    pinned_names = {canonicalize_name(Requirement(line).name) for line in lines}
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    pending, required_names = list(map(Requirement, dependencies)), set()
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        if name not in required_names and (not requirement.marker or requirement.marker.evaluate()):
            required_names.add(name)
            # The two files have different versions of torch, whose own dependencies differ.
            pending += map(Requirement, (name != "torch" and metadata.requires(name)) or ())
    assert len(required_names) > 2 * len(dependencies)
    assert required_names - pinned_names == set()
