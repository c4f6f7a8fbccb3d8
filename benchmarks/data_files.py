"""Finds and reads the files of DATA, the data directory that docs/benchmarks.md describes."""

import gzip
import sys
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path


def _find_files(data_directory: Path, pattern: str) -> list[Path]:
    """Return the sorted absolute paths in `data_directory` that match `pattern`. Exit if there are none."""
    paths = sorted(data_directory.resolve().glob(pattern))
    if not paths:
        print(f"no file matches {data_directory / pattern}", file=sys.stderr)
        sys.exit(2)
    return paths


def find_text_files(data_directory: Path) -> list[Path]:
    """Return the compressed raw text files in `data_directory`."""
    return _find_files(data_directory, "text/*.txt.gz")


def find_treebanks(data_directory: Path, split: str) -> list[Path]:
    """Return the compressed KNP files of `split`, "train" or "dev", in `data_directory`."""
    return _find_files(data_directory, f"corpora/*-{split}.knp.gz")


def read_compressed_text(paths: Iterable[Path]) -> str:
    """Return the concatenated contents of the gzip files at `paths`."""
    return "".join(gzip.decompress(path.read_bytes()).decode() for path in paths)


def read_text_lines(data_directory: Path) -> Iterator[str]:
    """Yield the non-blank lines of the raw text files in `data_directory`."""
    for path in find_text_files(data_directory):
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            yield from (line.rstrip("\n") for line in lines if line.strip())


def read_treebank_texts(data_directory: Path) -> Iterator[str]:
    """Yield the raw text of each sentence of the training treebanks in `data_directory`."""
    surfaces: list[str] = []
    for path in find_treebanks(data_directory, "train"):
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            for line in lines:
                if line == "EOS\n":
                    yield "".join(surfaces)
                    surfaces = []
                elif not line.startswith(("* ", "+ ", "# ")):
                    surfaces.append(line.partition(" ")[0])


def extract_jdepp_model(data_directory: Path, output_directory: Path) -> Path:
    """Extract the J.DepP model of `data_directory` under `output_directory`, and return its directory."""
    archive_root = output_directory / "jdepp"
    with tarfile.open(data_directory / "peers" / "jdepp-model.tar.xz") as archive:
        archive.extractall(archive_root, filter="data")
    return min(path for path in archive_root.rglob("*") if path.is_file()).parent
