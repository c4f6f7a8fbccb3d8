"""Times Kakari against `mecab` and the `jdepp` wheel, and prints Markdown tables.

DATA holds text/*.txt.gz, corpora/*-{train,dev}.knp.gz and peers/jdepp-model.tar.xz. See docs/benchmarks.md.
"""

import argparse
import csv
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from data_files import extract_jdepp_model, find_treebanks, read_text_lines, read_treebank_texts
from parsing_clients import LATENCY_SENTENCE_COUNT
from processes import (
    KAKARI,
    Command,
    ResourceUsage,
    aggregate_usages,
    describe_machine,
    measure_command,
    print_table,
)

CLIENT_COMMAND: Command = (sys.executable, Path(__file__).with_name("parsing_clients.py"))
MECAB: Command = ("mecab", "-b", "4000000")
LONG_SENTENCE = "昨日町で買った古い本を兄に貸して、" * 50 + "寝た。"  # 301 bunsetsu
LONG_SENTENCE_COUNT = 1000
STARTUP_RUN_COUNT = 5
# The clauses of pipelines with subsets of the models of `ja`.
PARTIAL_PIPELINES = (
    ("chunk 下切り", "attach 見当"),
    ("attach 見当",),
    ("chunk 下切り, 区切り", "attach 見当"),
    ("chunk 下切り, 区切り", "attach 見当, 吟味"),
)


class BenchmarkCase(NamedTuple):
    """A command to time, which takes the path of a file with `input_suffix` as its last argument."""

    name: str
    command: Command
    input_suffix: str


class Corpus(NamedTuple):
    """A temporary file with one raw sentence on each line."""

    path: Path
    sentence_count: int


MECAB_CASE = BenchmarkCase("`mecab`, tagging alone", MECAB, "txt")


def convert_to_records(text_path: Path, output_path: Path) -> None:
    """Write each line of `text_path` as a record of `output_path`, a .jsonl or .csv file."""
    with (
        text_path.open(encoding="utf-8") as lines,
        output_path.open("w", encoding="utf-8", newline="") as output,
    ):
        records = ({"id": index, "text": line[:-1]} for index, line in enumerate(lines))
        if output_path.suffix == ".jsonl":
            output.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        else:
            writer = csv.DictWriter(output, ["id", "text"])
            writer.writeheader()
            writer.writerows(records)


def measure_min_wall_seconds(command: Command) -> float:
    """Return the minimum wall-clock time of STARTUP_RUN_COUNT runs of `command`."""
    return min(measure_command(command).wall_seconds for _ in range(STARTUP_RUN_COUNT))


class ParsingBenchmark:
    """The sections of the benchmark, and the input files in `temporary_directory` that they share."""

    def __init__(
        self,
        data_directory: Path,
        temporary_directory: Path,
        grammar: str,
        round_count: int,
        max_sentence_count: int | None,
    ) -> None:
        self.data_directory = data_directory
        self.temporary_directory = temporary_directory
        self.grammar = grammar
        self.round_count = round_count
        self.max_sentence_count = max_sentence_count
        self._corpus_cache: dict[str, Corpus] = {}
        self._startup_corpus = self._write_corpus("one", ["猫が魚を食べた。"])
        model_directory = extract_jdepp_model(data_directory, temporary_directory)
        jdepp_command = (*CLIENT_COMMAND, "jdepp", model_directory)
        self._main_cases = [
            BenchmarkCase("`jdepp` wheel, tagged input", jdepp_command, "mecab"),
            self._make_parse_case("mecab", "cabocha"),
            self._make_parse_case("lines", "cabocha"),
        ]

    def _make_parse_case(self, input_format: str, output_format: str, *extra_options: str) -> BenchmarkCase:
        """Return the case that runs `kakari parse` from `input_format` to `output_format`."""
        options = ("--from", input_format, "--to", output_format, *extra_options)
        command = (*KAKARI, "parse", "-g", self.grammar, *options)
        input_suffix = "txt" if input_format in ("text", "lines") else input_format
        return BenchmarkCase(f"`parse {' '.join(options)}`", command, input_suffix)

    def _write_corpus(self, name: str, sentences: Iterable[str]) -> Corpus:
        """Return the corpus `name`, and write `sentences` to it on first use."""
        if name not in self._corpus_cache:
            path = self.temporary_directory / f"{name}.txt"
            sentence_count = 0
            with path.open("w", encoding="utf-8") as output:
                for sentence in sentences:
                    output.write(sentence + "\n")
                    sentence_count += 1
            self._corpus_cache[name] = Corpus(path, sentence_count)
        return self._corpus_cache[name]

    def _write_text_corpus(self) -> Corpus:
        return self._write_corpus(
            "text", islice(read_text_lines(self.data_directory), self.max_sentence_count)
        )

    def _convert_corpus(self, corpus: Corpus, suffix: str) -> Path:
        """Return the path of `corpus` in the input format of `suffix`, and convert it on first use."""
        path = corpus.path.with_suffix(f".{suffix}")
        if path.exists():
            return path
        if suffix == "mecab":
            measure_command((*MECAB, corpus.path, "-o", path))
        elif suffix in ("csv", "jsonl"):
            convert_to_records(corpus.path, path)
        else:
            measure_command((*self._make_parse_case("lines", suffix).command, corpus.path, "-o", path))
        return path

    def _measure_case(self, case: BenchmarkCase, corpus: Corpus) -> ResourceUsage:
        return measure_command((*case.command, self._convert_corpus(corpus, case.input_suffix)))

    def _measure_cases(self, corpus: Corpus, cases: list[BenchmarkCase]) -> list[ResourceUsage]:
        """Return the usage of each of `cases` on `corpus`, minus its time on a single sentence."""
        total_usages: dict[str, list[ResourceUsage]] = {case.name: [] for case in cases}
        startup_usages: dict[str, list[ResourceUsage]] = {case.name: [] for case in cases}
        # Interleaving the cases spreads changes in system load evenly over them.
        for _ in range(self.round_count):
            for case in cases:
                total_usages[case.name].append(self._measure_case(case, corpus))
                startup_usages[case.name].append(self._measure_case(case, self._startup_corpus))
        net_usages = []
        for case in cases:
            total = aggregate_usages(total_usages[case.name])
            startup = aggregate_usages(startup_usages[case.name])
            net_usages.append(
                ResourceUsage(
                    cpu_seconds=total.cpu_seconds - startup.cpu_seconds,
                    wall_seconds=total.wall_seconds - startup.wall_seconds,
                    peak_megabytes=total.peak_megabytes,
                )
            )
        return net_usages

    def _print_comparison(self, title: str, corpus: Corpus, cases: list[BenchmarkCase]) -> None:
        """Print the time and memory of `mecab` and of each of `cases` on `corpus`."""
        all_cases = [MECAB_CASE, *cases]
        usages = self._measure_cases(corpus, all_cases)
        mecab_seconds = usages[0].cpu_seconds
        rows = []
        for case, usage in zip(all_cases, usages, strict=True):
            microseconds = usage.cpu_seconds / corpus.sentence_count * 1e6
            ratio = usage.cpu_seconds / mecab_seconds
            rows.append((case.name, f"{microseconds:,.1f}", f"{ratio:.2f}", f"{usage.peak_megabytes:.0f}"))
        header = ("command", "CPU µs a sentence", "to `mecab`", "peak MB")
        print_table(f"{title}: {corpus.sentence_count:,} sentences", header, rows)

    def measure_text(self) -> None:
        """Time the main output formats and the Python API on the raw text files."""
        parse_many_command = (*CLIENT_COMMAND, "parse_many", self.grammar)
        parse_file_command = (*CLIENT_COMMAND, "parse_file", self.grammar)
        cases = [
            *self._main_cases,
            *(self._make_parse_case("mecab", output_format) for output_format in ("knp", "conllu", "json")),
            BenchmarkCase("`parse_many`, raw lines", parse_many_command, "txt"),
            BenchmarkCase("`parse_many`, tagged strings", parse_many_command, "mecab"),
            BenchmarkCase("`parse_file`, tagged input", parse_file_command, "mecab"),
        ]
        self._print_comparison("Wikipedia and literature", self._write_text_corpus(), cases)

    def measure_treebank(self) -> None:
        """Time the main commands on the text of the training treebanks."""
        sentences = islice(read_treebank_texts(self.data_directory), self.max_sentence_count)
        corpus = self._write_corpus("treebank", sentences)
        self._print_comparison("The treebanks' sentences", corpus, self._main_cases)

    def measure_formats(self) -> None:
        """Time the remaining input and output formats on a sample of the raw text."""
        input_formats = ("text", "csv", "jsonl", "cabocha", "knp", "conllu", "json")
        cases = [self._make_parse_case(input_format, "cabocha") for input_format in input_formats]
        cases += [self._make_parse_case("mecab", output_format) for output_format in ("tree", "dot", "svg")]
        every_fifth_line = islice(read_text_lines(self.data_directory), 0, None, 5)
        corpus = self._write_corpus("sample", islice(every_fifth_line, self.max_sentence_count))
        self._print_comparison("The other formats, on every fifth line", corpus, cases)

    def measure_jobs(self) -> None:
        """Compare the wall-clock time of `--jobs 2` with that of one job."""
        rows = []
        for input_format in ("mecab", "lines"):
            serial_case = self._make_parse_case(input_format, "cabocha")
            parallel_case = self._make_parse_case(input_format, "cabocha", "--jobs", "2")
            serial, parallel = self._measure_cases(self._write_text_corpus(), [serial_case, parallel_case])
            rows.append(
                (
                    serial_case.name,
                    f"{serial.wall_seconds:.1f}",
                    f"{parallel.wall_seconds:.1f}",
                    f"{serial.wall_seconds / parallel.wall_seconds:.2f}",
                    f"{parallel.peak_megabytes:.0f}",
                )
            )
        print_table("Two jobs", ("command", "one job, s", "two jobs, s", "speed-up", "peak MB"), rows)

    def measure_long_sentences(self) -> None:
        """Time the main commands on copies of LONG_SENTENCE."""
        corpus = self._write_corpus("long", [LONG_SENTENCE] * LONG_SENTENCE_COUNT)
        self._print_comparison("300 bunsetsu each", corpus, self._main_cases)

    def measure_memory(self) -> None:
        """Compare the peak memory on one copy of the raw text with that on ten."""
        case = self._make_parse_case("lines", "cabocha")
        corpus = self._write_text_corpus()
        rows = []
        for copy_count in (1, 10):
            input_paths = [corpus.path] * copy_count
            usage = measure_command((*case.command, *input_paths))
            sentence_count = copy_count * corpus.sentence_count
            rows.append((f"{sentence_count:,}", f"{usage.cpu_seconds:.1f}", f"{usage.peak_megabytes:.0f}"))
        print_table(f"Memory of {case.name}", ("sentences", "CPU s", "peak MB"), rows)

    def measure_accuracy_tradeoff(self) -> None:
        """Print the accuracy on dev and the relative time of `ja-rules` and of PARTIAL_PIPELINES."""
        dev_paths = find_treebanks(self.data_directory, "dev")
        grammars = {"`ja-rules`": "ja-rules"}
        for index, clauses in enumerate(PARTIAL_PIPELINES):
            path = self.temporary_directory / f"pipeline{index}.kkr"
            path.write_text("\n  ".join(['include "ja"\npipeline 速い', *clauses, "beam 1\n"]), "utf-8")
            grammars["; ".join(clauses)] = str(path)
        parse_command = (*KAKARI, "parse", "--from", "mecab", "--to", "cabocha", "-g")
        cases = [
            BenchmarkCase(name, (*parse_command, grammar), "mecab") for name, grammar in grammars.items()
        ]
        for case in cases:
            self._measure_case(case, self._startup_corpus)  # compiles and caches its grammar
        mecab_usage, *usages = self._measure_cases(self._write_text_corpus(), [MECAB_CASE, *cases])
        rows = []
        for (name, grammar), usage in zip(grammars.items(), usages, strict=True):
            eval_command: Command = (*KAKARI, "eval", "-g", grammar, "--to", "json", *dev_paths)
            gold_scores = json.loads(subprocess.check_output(eval_command))
            raw_scores = json.loads(subprocess.check_output([*eval_command, "--raw"]))
            ratio = usage.cpu_seconds / mecab_usage.cpu_seconds
            values = (gold_scores["dep_f1"], raw_scores["chunk_f1"], raw_scores["dep_f1"], ratio)
            rows.append((name, *(f"{value:.2f}" for value in values)))
        header = ("pipeline", "dep_f1", "raw chunk_f1", "raw dep_f1", "to `mecab`")
        print_table("Accuracy against time", header, rows)

    def measure_startup(self) -> None:
        """Print the wall-clock time until the first result, from the command line and from Python."""
        parse_command = (*KAKARI, "parse", "-g", self.grammar, self._startup_corpus.path)
        sentences = islice(read_treebank_texts(self.data_directory), LATENCY_SENTENCE_COUNT)
        corpus = self._write_corpus("short", sentences)
        latency_ms = float(subprocess.check_output([*CLIENT_COMMAND, "latency", self.grammar, corpus.path]))
        empty_cache_directory = self.temporary_directory / "empty cache"
        cold_usage = measure_command(parse_command, {"KAKARI_CACHE": str(empty_cache_directory)})
        rows = [
            ("`--help`", f"{measure_min_wall_seconds((*KAKARI, '--help')):.2f} s"),
            ("`parse`, one sentence", f"{measure_min_wall_seconds(parse_command):.1f} s"),
            ("the same with an empty cache", f"{cold_usage.wall_seconds:.0f} s"),
            ("`parse()` in Python, warm; the median", f"{latency_ms:.2f} ms"),
        ]
        print_table("Waiting", ("for", "wall-clock time"), rows)


SECTIONS = {
    "text": ParsingBenchmark.measure_text,
    "treebank": ParsingBenchmark.measure_treebank,
    "formats": ParsingBenchmark.measure_formats,
    "jobs": ParsingBenchmark.measure_jobs,
    "long": ParsingBenchmark.measure_long_sentences,
    "memory": ParsingBenchmark.measure_memory,
    "start": ParsingBenchmark.measure_startup,
    "curve": ParsingBenchmark.measure_accuracy_tradeoff,
}


def main() -> None:
    argument_parser = argparse.ArgumentParser(description=__doc__)
    argument_parser.add_argument("data", type=Path, metavar="DATA")
    argument_parser.add_argument("-g", "--grammar", default="ja")
    argument_parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    argument_parser.add_argument("--rounds", type=int, default=2, help="runs per command; the fastest counts")
    argument_parser.add_argument("--limit", type=int, help="maximum number of sentences from each corpus")
    arguments = argument_parser.parse_args()
    if not shutil.which("mecab"):
        sys.exit("mecab is not on PATH: apt-get install mecab mecab-jumandic-utf8")
    print(f"Grammar `{arguments.grammar}`; {describe_machine()}.")
    measure_command((*KAKARI, "warmup", "-g", arguments.grammar))
    with tempfile.TemporaryDirectory() as directory:
        benchmark = ParsingBenchmark(
            data_directory=arguments.data,
            temporary_directory=Path(directory),
            grammar=arguments.grammar,
            round_count=arguments.rounds,
            max_sentence_count=arguments.limit,
        )
        for section_name in arguments.only:
            SECTIONS[section_name](benchmark)


if __name__ == "__main__":
    main()
