"""Measures the perplexity of the language model on held-out documents, and compares it with KenLM.

    python benchmarks/language_model.py DATA [--split tune|test] [--speed-only]

DATA/text/ holds *.txt.gz, idioms-strict.txt and idioms.txt. The last column of NAME.works.tsv gives the
line count of each document of NAME.txt.gz; without it, a document is 400 lines. Of every ten documents the
first is for tuning, the second for testing, and the others for training.

The comparison of scores and speed with KenLM is skipped unless its `query` program is on PATH.
"""

import argparse
import gzip
import io
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from data_files import find_text_files
from processes import get_child_cpu_seconds

from kakari import lm
from kakari.mining import mine

GRAMMAR = "ja-rules"
HELD_OUT_SPLITS = ("tune", "test")
FOLD_COUNT = 10
DEFAULT_DOCUMENT_LINE_COUNT = 400
SCORING_RUN_COUNT = 9
RELATIVE_TOLERANCE = 1e-5  # KenLM sums in float32


def read_documents(data_directory: Path) -> Iterator[bytes]:
    """Yield the text of each document in `data_directory`."""
    for path in find_text_files(data_directory):
        lines = gzip.decompress(path.read_bytes()).splitlines(keepends=True)
        index_path = path.with_name(path.name.replace(".txt.gz", ".works.tsv"))
        if index_path.exists():
            line_counts = [int(row.split()[-1]) for row in index_path.read_bytes().splitlines()]
        else:
            line_counts = [DEFAULT_DOCUMENT_LINE_COUNT] * (len(lines) // DEFAULT_DOCUMENT_LINE_COUNT + 1)
        for start, end in pairwise(accumulate(line_counts, initial=0)):
            yield b"".join(lines[start:end])


def train_model(training_text: bytes, **settings: Any) -> lm.Model:
    """Train a model on `training_text`, with `settings` as further arguments of `lm.train`."""
    return lm.train(io.BytesIO(training_text), grammar=GRAMMAR, **settings)


def run_kenlm_query(program: str, arpa_path: Path, lines: list[str]) -> tuple[list[float], float]:
    """Return KenLM's log10 probability for each of `lines`, and the CPU seconds of its process."""
    text = "".join(line + "\n" for line in lines)
    start_cpu_seconds = get_child_cpu_seconds()
    result = subprocess.run(
        [program, arpa_path], input=text, capture_output=True, encoding="utf-8", check=True
    )
    cpu_seconds = get_child_cpu_seconds() - start_cpu_seconds
    scores = [float(total) for total in re.findall(r"Total: (\S+) OOV: \d+$", result.stdout, re.MULTILINE)]
    return scores, cpu_seconds


def measure_scoring(model: lm.Model, lines: list[str], arpa_path: Path) -> None:
    """Print the throughput of `model` on the tokenized `lines`, and compare with KenLM on `arpa_path`."""
    durations = []
    for _ in range(SCORING_RUN_COUNT):
        copied_lines = "\n".join(lines).split("\n")  # so that no string has a cached encoding
        start_time = time.process_time()
        scores = model.score(copied_lines, tokenized=True)
        durations.append(time.process_time() - start_time)
    token_count = sum(len(line.split()) + 1 for line in lines)
    print(f"Kakari: {token_count / min(durations) / 1e6:.1f}M tokens/s", flush=True)
    program = shutil.which("query")
    if not program:
        print("KenLM: skipped, because its `query` program is not on PATH", flush=True)
        return
    kenlm_scores, total_seconds = run_kenlm_query(program, arpa_path, lines)
    _, loading_seconds = run_kenlm_query(program, arpa_path, [])
    tokens_per_second = token_count / (total_seconds - loading_seconds)
    print(f"KenLM's query, with its output and without loading: {tokens_per_second / 1e6:.1f}M tokens/s")
    difference = np.abs(scores / kenlm_scores - 1).max()
    print(f"largest relative difference of a sentence's score: {difference:.1e}", flush=True)
    if difference > RELATIVE_TOLERANCE:
        sys.exit(f"the scores differ from KenLM's by more than the tolerance of {RELATIVE_TOLERANCE}")


def print_perplexity_row(name: str, model: lm.Model, lines: list[str]) -> None:
    """Print the table row `name`, with the perplexities of `model` and of its bigram model on `lines`."""
    result = model.core.evaluate_perplexity([lines]).to_dict()
    collocation_count = len(model.core.collocations or ())
    cells = [name, f"{collocation_count:,}", f"{result['with_collocation']['sentences']:,}"]
    for subset in (result["with_collocation"], result["without_collocation"], result):
        perplexity = subset["perplexity"]
        baseline = subset["bigram_perplexity"]
        if perplexity:
            cells.append(f"{baseline:.1f} → {perplexity:.1f} ({perplexity / baseline - 1:+.2%})")
        else:
            cells.append("")
    print(f"| {' | '.join(cells)} |", flush=True)


def train_variants(
    training_text: bytes, text_directory: Path, arpa_path: Path
) -> Iterator[tuple[str, lm.Model]]:
    """Yield each collocation model with its row name. `arpa_path` has the bigrams of `training_text`."""
    strict_path = text_directory / "idioms-strict.txt"
    yield strict_path.name, train_model(training_text, collocations=strict_path)
    yield "with `--threshold 0.05`", train_model(training_text, collocations=strict_path, threshold=0.05)
    yield "with `--prefixes`", train_model(training_text, collocations=strict_path, prefixes=True)
    yield "with `--base` and no text", lm.train(base=arpa_path, collocations=strict_path, grammar=GRAMMAR)
    yield "idioms.txt", train_model(training_text, collocations=text_directory / "idioms.txt")
    mined_entries = mine(io.BytesIO(training_text), unit="token", min_length=3, grammar=GRAMMAR).entries()
    yield "`mine --unit token --min-length 3`", train_model(training_text, collocations=mined_entries)
    yield "`--mine`", train_model(training_text, mine=True)


def main() -> None:
    argument_parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    argument_parser.add_argument("data", type=Path)
    argument_parser.add_argument("--split", choices=HELD_OUT_SPLITS, default="test")
    argument_parser.add_argument("--speed-only", action="store_true")
    arguments = argument_parser.parse_args()
    documents = list(read_documents(arguments.data))
    training_text = b"".join(
        document for index, document in enumerate(documents) if index % FOLD_COUNT >= len(HELD_OUT_SPLITS)
    )
    held_out_text = b"".join(documents[HELD_OUT_SPLITS.index(arguments.split) :: FOLD_COUNT])

    bigram_model = train_model(training_text)
    lines = []
    for _, token_lines in bigram_model.iterate_sentences(io.BytesIO(held_out_text)):
        lines += token_lines
    result = bigram_model.core.evaluate_perplexity([lines]).to_dict()
    print(
        f"unseen: {len(lines):,} sentences, {result['tokens']:,} tokens, {result['unknown_tokens']:,} unknown"
    )
    with tempfile.TemporaryDirectory() as directory:
        arpa_path = Path(directory, "bigram.arpa")
        with arpa_path.open("wb") as output:
            bigram_model.write_arpa(output)
        measure_scoring(bigram_model, lines, arpa_path)
        if arguments.speed_only:
            return
        print("\n| collocations | units | sentences with one | perplexity on those | on the rest | on all |")
        print("| --- | ---: | ---: | ---: | ---: | ---: |")
        for name, model in train_variants(training_text, arguments.data / "text", arpa_path):
            print_perplexity_row(name, model, lines)


if __name__ == "__main__":
    main()
