"""Digests of a module's source together with the sources that it imports."""

import ast
import hashlib
import importlib.util
import re
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path

# Parsing only the module-level import statements is ten times faster than parsing whole modules.
_IMPORT_STATEMENT = re.compile(
    r"^(?:from \S+ import \((?:[^)#]|#.*+)*+\)|(?:from \S+ )?import (?:.*\\\n)*.*)", re.MULTILINE
)


class SourceTree:
    """The source files of the package `package_name`, which is stored in `directory`.

    Modules in `excluded_modules` are neither hashed nor searched for imports.
    """

    def __init__(self, package_name: str, directory: Path, excluded_modules: Collection[str] = ()) -> None:
        self._paths_by_module = {
            ".".join([package_name, *path.relative_to(directory).with_suffix("").parts]).removesuffix(
                ".__init__"
            ): path
            for path in directory.rglob("*.py")
        }
        self._excluded_modules = excluded_modules
        self._scan_module = cache(self._scan_module_uncached)

    def compute_fingerprint(self, module_name: str, path: Path) -> str:
        """Return a digest of the module at `path` and of the package's modules that it imports.

        Imports are followed transitively. The digest does not depend on where the package is installed.
        """
        digest = hashlib.sha256()
        modules = [(module_name, path)]
        for module in modules:
            source_digest, imported_modules = self._scan_module(*module)
            digest.update(module[0].encode() + source_digest)
            modules += [imported for imported in imported_modules if imported not in modules]
        return digest.hexdigest()[:16]

    def _scan_module_uncached(self, module_name: str, path: Path) -> tuple[bytes, list[tuple[str, Path]]]:
        """Return the digest of `path`, and the name and path of each package module that it imports."""
        source = path.read_text(encoding="utf-8")
        parent_package = module_name if path.name == "__init__.py" else module_name.rpartition(".")[0]
        imported_modules = [
            (imported_name, imported_path)
            for imported_name in dict.fromkeys(_find_imported_names(source, parent_package))
            if (imported_path := self._find_source(imported_name))
        ]
        return hashlib.sha256(source.encode()).digest(), imported_modules

    def _find_source(self, module_name: str) -> Path | None:
        """Return the source file of `module_name`, or None if it is excluded or not in the package."""
        return None if module_name in self._excluded_modules else self._paths_by_module.get(module_name)


def _find_imported_names(source: str, parent_package: str) -> Iterator[str]:
    """Yield the absolute name of each module that `source` may import at module level."""
    try:
        statements = ast.parse("\n".join(_IMPORT_STATEMENT.findall(source))).body
    except SyntaxError:  # a line of a docstring starts with "import"
        statements = ast.parse(source).body
    for statement in statements:
        match statement:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                module_name = importlib.util.resolve_name("." * level + (module or ""), parent_package)
                yield module_name
                yield from (f"{module_name}.{alias.name}" for alias in aliases)
