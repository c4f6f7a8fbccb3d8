"""The package list in pyproject.toml against the source tree."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
SETUPTOOLS_CONFIG = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]
MAX_MODULES_PER_PACKAGE = 15


def find_package_directories():
    """Return each directory that holds Python source, by its package name."""
    return {
        ".".join([root_package, *path.parent.relative_to(ROOT / directory).parts]): path.parent
        for root_package, directory in SETUPTOOLS_CONFIG["package-dir"].items()
        for path in (ROOT / directory).rglob("*.py")
        if "node_modules" not in path.parts
    }


def test_package_list_matches_source_tree():
    assert sorted(SETUPTOOLS_CONFIG["packages"]) == sorted(find_package_directories())


def test_packages_stay_within_module_limit():
    module_counts = {
        package: sum(not path.name.startswith("__") for path in directory.glob("*.py"))
        for package, directory in find_package_directories().items()
    }
    del module_counts["kakari.commands"]  # one module for each command
    assert {
        package: count for package, count in module_counts.items() if count > MAX_MODULES_PER_PACKAGE
    } == {}
