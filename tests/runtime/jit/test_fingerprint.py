"""The key of the kernel cache covers every source file that a module imports."""

import shutil

import pytest

from kakari.runtime.jit.fingerprint import SourceTree

MODULES = [
    "__init__",
    "sibling",
    "unrelated",
    "sub/__init__",
    "sub/leaf",
    "sub/deep/__init__",
    "sub/deep/leaf",
]


@pytest.fixture
def package(tmp_path):
    for module in MODULES:
        path = tmp_path / "package" / f"{module}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("value = 1\n")
    return tmp_path / "package"


def compute_fingerprint(package, excluded_modules=()):
    tree = SourceTree("top.package", package, excluded_modules)
    return tree.compute_fingerprint("top.package.sub.main", package / "sub" / "main.py")


def is_dependency(package, module, **options):
    before = compute_fingerprint(package, **options)
    with (package / f"{module}.py").open("a") as stream:
        stream.write("edited = True\n")
    return compute_fingerprint(package, **options) != before


@pytest.mark.parametrize(
    ("statement", "module"),
    [
        ("import top.package.sibling", "sibling"),
        ("import os, top.package.sibling as alias  # comment", "sibling"),
        ("from top.package.sibling import value", "sibling"),
        ("from top.package.sibling import *", "sibling"),
        ("from top.package import sibling", "sibling"),
        ("from top.package import (\n    value,\n    sibling as alias,\n)", "sibling"),
        ("from top.package import (\n    value,  # f(x)\n    sibling,\n)", "sibling"),
        ("from top.package import value, \\\n    sibling", "sibling"),
        ("from top.package import value", "__init__"),
        ("from top.package.sub.deep import value", "sub/deep/__init__"),
        ("from top.package.sub.deep.leaf import value", "sub/deep/leaf"),
        ("from . import leaf", "sub/leaf"),
        ("from . import value", "sub/__init__"),
        ("from .deep.leaf import value", "sub/deep/leaf"),
        ("from .. import sibling", "sibling"),
        ("from ..sibling import value", "sibling"),
        ('"""A docstring line can\nimport nothing at all, really."""\nfrom .. import sibling', "sibling"),
    ],
)
def test_imported_module_is_a_dependency(package, statement, module):
    (package / "sub" / "main.py").write_text(statement + "\n")
    assert is_dependency(package, module)
    assert is_dependency(package, "sub/main")
    assert not is_dependency(package, "unrelated")


def test_imports_are_followed_through_packages_and_cycles(package):
    (package / "sub" / "main.py").write_text("from .deep import value\n")
    (package / "sub" / "deep" / "__init__.py").write_text("from .leaf import value\n")
    (package / "sub" / "deep" / "leaf.py").write_text("from .. import main\nfrom ... import sibling\n")
    assert is_dependency(package, "sibling")


def test_excluded_module_is_not_a_dependency(package):
    (package / "sub" / "main.py").write_text("from .. import sibling\n")
    assert not is_dependency(package, "sibling", excluded_modules=["top.package.sibling"])


def test_fingerprint_does_not_depend_on_install_directory(package, tmp_path):
    (package / "sub" / "main.py").write_text("from .. import sibling\n")
    assert compute_fingerprint(shutil.copytree(package, tmp_path / "copy")) == compute_fingerprint(package)
