"""Times mining against pydivsufsort, and reproduces the tables of Ikehara et al.

    python benchmarks/mining.py DATA [--scaling] [--tables]

DATA/text/ holds the corpus as *.txt.gz. Times are CPU seconds on one core, the minimum of several runs.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from data_files import find_text_files, read_compressed_text

from kakari.mining import mine
from kakari.runtime.mining.suffix_array import build_suffix_array

LINE_END_SYMBOL = 0
THRESHOLDS_BY_COLUMN = {"length": (2, 5, 10, 20), "count": (2, 5, 10, 20, 50, 100, 200)}
# The command reports its own usage, because the ru_maxrss of a child starts from that of its parent.
_INSTRUMENTED_CLI = """
import atexit, json, sys, time
from kakari.cli import main

def report_usage():
    try:
        peak_kb = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
    except OSError:
        peak_kb = float("nan")
    print(json.dumps([time.process_time(), peak_kb * 1024 / 1e6]), file=sys.stderr)

atexit.register(report_usage)
main()
"""


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    """Return the CPU time of one call of `function`."""
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def measure_mine_command(paths: list[Path]) -> tuple[float, float]:
    """Return the CPU seconds and peak megabytes of `kakari mine --to json` on `paths`."""
    command = [sys.executable, "-c", _INSTRUMENTED_CLI, "mine", *map(str, paths), "--to", "json"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    result = subprocess.run(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=environment, check=True
    )
    cpu_seconds, peak_megabytes = json.loads(result.stderr.splitlines()[-1])
    return cpu_seconds, peak_megabytes


def build_peer_arrays(symbols: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the suffix array and the LCP array of `symbols` from pydivsufsort."""
    import pydivsufsort  # type: ignore[import-not-found, import-untyped, unused-ignore]

    suffixes = pydivsufsort.divsufsort(symbols)
    return suffixes, pydivsufsort.kasai(symbols, suffixes)


def compare_with_peer(paths: list[Path], run_count: int) -> None:
    """Check the LCP array of `paths` against pydivsufsort's, and print the best times of `run_count` runs."""
    symbols = mine(paths, top=1).corpus.symbols
    peer_symbols = symbols.astype(np.uint16)

    # The common prefixes of pydivsufsort extend past line ends, so they are truncated there.
    suffixes, peer_lcp = build_peer_arrays(peer_symbols)
    line_ends = np.flatnonzero(symbols == LINE_END_SYMBOL)
    distances_to_line_end = line_ends[np.searchsorted(line_ends, suffixes)] - suffixes
    if not np.array_equal(np.minimum(peer_lcp, distances_to_line_end), build_suffix_array(symbols).lcp[1:]):
        sys.exit("the LCP arrays of Kakari and pydivsufsort differ")

    runs = []
    for _ in range(run_count):
        peer_seconds = measure_cpu_seconds(lambda: build_peer_arrays(peer_symbols))
        kakari_seconds = measure_cpu_seconds(lambda: build_suffix_array(symbols))
        runs.append((peer_seconds, kakari_seconds, *measure_mine_command(paths)))
    peer_seconds, kakari_seconds, command_seconds, peak_megabytes = np.min(runs, axis=0)
    speedup = peer_seconds / kakari_seconds
    ratio = command_seconds / peer_seconds
    print(f"{len(symbols):,} characters, with line ends")
    print(f"pydivsufsort, suffix array and LCP  {peer_seconds:6.2f} s")
    print(f"Kakari, suffix array and LCP        {kakari_seconds:6.2f} s  {speedup:.2f}x as fast")
    print(
        f"kakari mine --to json               {command_seconds:6.2f} s  {ratio:.2f}x, {peak_megabytes:.0f} MB"
    )


def generate_scaling_inputs(text: str) -> Iterator[tuple[str, str]]:
    """Yield the name and content of corpora derived from `text`, with varying size and repetition."""
    yield "nothing", ""
    yield "the corpus", text
    yield "ten copies", text * 10
    lines = text.split("\n")[:-1]
    first_halves = [line[: len(line) // 2] for line in lines]
    second_halves = [line[len(line) // 2 :] for line in lines]
    rng = random.Random(0)
    mixed_lines = (first_half + rng.choice(second_halves) + "\n" for first_half in first_halves * 10)
    yield "ten times, halves of lines mixed", "".join(mixed_lines)
    yield "one character, a tenth as long", "あ" * (len(text) // 10)
    yield "one character, as long", "あ" * len(text)


def measure_scaling(paths: list[Path]) -> None:
    """Print the time and memory of `kakari mine` on each corpus derived from `paths`."""
    with tempfile.TemporaryDirectory() as directory:
        corpus_path = Path(directory, "corpus.txt")
        for name, text in generate_scaling_inputs(read_compressed_text(paths)):
            corpus_path.write_text(text, encoding="utf-8")
            cpu_seconds, peak_megabytes = measure_mine_command([corpus_path])
            print(f"{name:35} {cpu_seconds:6.2f} s {peak_megabytes:6.0f} MB", flush=True)


def print_method_tables(paths: list[Path]) -> None:
    """Print the number of strings and occurrences that each method finds in `paths` at each threshold."""
    results = [mine(paths, method=method, min_length=2).numbers for method in ("ikehara", "nagao")]
    for column, thresholds in THRESHOLDS_BY_COLUMN.items():
        print(f"\n| {column} at least | Ikehara: strings | occurrences | Nagao–Mori: strings | occurrences |")
        print("| ---: | ---: | ---: | ---: | ---: |")
        for threshold in thresholds:
            cells = [str(threshold)]
            for result in results:
                counts = result["count"][result[column] >= threshold]
                cells += [f"{len(counts):,}", f"{counts.sum():,}"]
            print(f"| {' | '.join(cells)} |")


def main() -> None:
    argument_parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    argument_parser.add_argument("data", type=Path)
    argument_parser.add_argument("--runs", type=int, default=3)
    argument_parser.add_argument("--scaling", action="store_true", help="also ten times the size; needs 5 GB")
    argument_parser.add_argument("--tables", action="store_true")
    arguments = argument_parser.parse_args()
    paths = find_text_files(arguments.data)
    compare_with_peer(paths, arguments.runs)
    if arguments.scaling:
        measure_scaling(paths)
    if arguments.tables:
        print_method_tables(paths)


if __name__ == "__main__":
    main()
