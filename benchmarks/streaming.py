"""Measures incremental parsing: accuracy, revisions, invariants, step latency, and an unbounded stream.

    python benchmarks/streaming.py DATA [-g ja] [accuracy] [invariants] [latency] [endless]

DATA/corpora/ holds *-train.knp.gz and *-dev.knp.gz, and DATA/tools/ holds score_stream.py.
"""

import argparse
import io
import json
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Buffer, Callable, Iterable, Sequence
from itertools import accumulate, chain, cycle, islice, pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import numpy as np
from data_files import find_treebanks, read_compressed_text
from processes import describe_machine, print_table

import kakari
from kakari.evaluation.metrics import compute_f1
from kakari.streaming import Step, Stream

type ChunkedSentence = list[str]  # the text of each bunsetsu

TIMING_COLUMNS = ("calls", "median ms", "99%", "99% without last steps")
PUNCTUATION_DELETIONS = str.maketrans("", "", "、。，．！？")
# In KNP format, the lines of commas and periods that follow another token of their bunsetsu.
PUNCTUATION_LINES = re.compile(r"^([^*+#\n].*\n)(?:\S+ \S+ \S+ 特殊 1 [句読]点 .*\n)+", re.MULTILINE)
MAX_FRAGMENT_LENGTH = 12
WARMUP_SENTENCE_COUNT = 1000
ENDLESS_INTERVAL_COUNT = 5
ENDLESS_INTERVAL_CHARACTER_COUNT = 40_000


class StepTiming(NamedTuple):
    """The CPU time of a call that returned a step, and whether that step ended a sentence."""

    milliseconds: float
    is_final: bool


def read_treebank(data_directory: Path, split: str) -> str:
    """Return the concatenated KNP text of the treebanks of `split`."""
    return read_compressed_text(find_treebanks(data_directory, split))


def parse_chunks(parser: kakari.Parser, text: str, input_format: str) -> list[ChunkedSentence]:
    """Return the bunsetsu of each sentence of `text`; those of a treebank are its gold bunsetsu."""
    sentences = parser.parse(text, input_format)
    return [[bunsetsu.text for bunsetsu in sentence.bunsetsu] for sentence in sentences]


def read_steps(parser: kakari.Parser, knp_text: str) -> list[Step]:
    """Return the steps of a new stream on `knp_text`."""
    return list(parser.stream().read(io.BytesIO(knp_text.encode()), "knp"))


def make_push_arguments(sentences: Iterable[ChunkedSentence]) -> list[tuple[str, bool]]:
    """Return the text of each bunsetsu of `sentences`, and whether it is the last of its sentence."""
    return [
        (text, index == len(sentence) - 1) for sentence in sentences for index, text in enumerate(sentence)
    ]


def remove_whitespace(text: str) -> str:
    return "".join(text.split())


def score_steps(data_directory: Path, gold_knp_text: str, steps: Iterable[Step]) -> list[str]:
    """Return the table cells with the scores that score_stream.py gives `steps` against `gold_knp_text`."""
    with tempfile.TemporaryDirectory() as directory:
        gold_path = Path(directory, "gold.knp")
        steps_path = Path(directory, "steps.jsonl")
        gold_path.write_text(gold_knp_text, "utf-8")
        steps_path.write_text("".join(json.dumps(step.to_dict()) + "\n" for step in steps), "utf-8")
        scorer_path = data_directory / "tools" / "score_stream.py"
        scores = json.loads(subprocess.check_output([sys.executable, scorer_path, gold_path, steps_path]))
    return [f"{scores[name]:.2f}" for name in ("accuracy", "arrived_f1", "pending_f1")]


def compute_revision_rates(steps: Sequence[Step]) -> list[str]:
    """Return the table cells with the share of arcs that the next of `steps` revises, and that any does.

    An arc is revised if its received head changes, or if its pending head becomes one received earlier.
    """
    emitted_arc_count = 0
    revisions = []
    for previous_step, step in pairwise(steps):
        for dependent, (old_head, new_head) in enumerate(zip(previous_step.heads, step.heads, strict=False)):
            emitted_arc_count += 1
            was_new_head_received = isinstance(new_head, int) and new_head < len(previous_step.bunsetsu)
            if old_head != new_head and (isinstance(old_head, int) or was_new_head_received):
                revisions.append((previous_step.sentence, dependent))
    final_arc_count = sum(len(step.heads) for step in steps if step.final)
    return [f"{len(revisions) / emitted_arc_count:.1%}", f"{len(set(revisions)) / final_arc_count:.1%}"]


def _compute_spans(sentences: Iterable[ChunkedSentence]) -> set[tuple[int, int, int]]:
    """Return the sentence index, start and end of each bunsetsu, in non-whitespace characters."""
    spans = set()
    for sentence_index, sentence in enumerate(sentences):
        lengths = (len(remove_whitespace(text)) for text in sentence)
        for start, end in pairwise(accumulate(lengths, initial=0)):
            spans.add((sentence_index, start, end))
    return spans


def _print_chunk_accuracy(parser: kakari.Parser, gold_sentences: list[ChunkedSentence]) -> None:
    """Print the chunk F1 of batch parsing and of each lookahead on the text of `gold_sentences`."""
    raw_text = "\n".join("".join(sentence) for sentence in gold_sentences)
    predictions = {"`parse`": parse_chunks(parser, raw_text, "lines")}
    for lookahead in (2, 4, 8):
        steps = parser.stream(lookahead=lookahead).read(io.BytesIO(raw_text.encode()), "lines")
        predictions[f"look-ahead {lookahead}"] = [step.bunsetsu for step in steps if step.final]
    gold_spans = _compute_spans(gold_sentences)
    rows = []
    for name, sentences in predictions.items():
        assert len(sentences) == len(gold_sentences)
        spans = _compute_spans(sentences)
        chunk_f1 = compute_f1(len(gold_spans & spans), len(gold_spans), len(spans))
        rows.append([name, f"{chunk_f1:.2f}"])
    print_table("Bunsetsu in raw text", ["", "chunk F1"], rows)


def measure_accuracy(parser: kakari.Parser, data_directory: Path) -> None:
    """Print the accuracy on dev of incremental attachment and of incremental chunking."""
    dev_text = read_treebank(data_directory, "dev")
    unpunctuated_text = PUNCTUATION_LINES.sub(r"\1", dev_text)
    gold_sentences = parse_chunks(parser, dev_text, "knp")
    stream = parser.stream()
    pushed_steps = [stream.push(text, is_last) for text, is_last in make_push_arguments(gold_sentences)]
    runs = [
        ("gold tokens", dev_text, read_steps(parser, dev_text)),
        ("gold tokens, no punctuation", unpunctuated_text, read_steps(parser, unpunctuated_text)),
        ("`push`, which tokenizes", dev_text, pushed_steps),
    ]
    rows = [
        [name, *score_steps(data_directory, gold_text, steps), *compute_revision_rates(steps)]
        for name, gold_text, steps in runs
    ]
    header = ["gold bunsetsu with", "accuracy", "F1, heard heads", "F1, awaited heads"]
    print_table("Accuracy on dev", [*header, "revised by the next step", "ever revised"], rows)
    _print_chunk_accuracy(parser, gold_sentences)


def _count_differences(expected: Sequence[object], actual: Sequence[object]) -> list[str]:
    """Return the table cells with the length of `expected` and its difference count from `actual`."""
    difference_count = sum(left != right for left, right in zip(expected, actual, strict=True))
    return [str(len(expected)), str(difference_count)]


def _compare_final_steps(parser: kakari.Parser, knp_text: str) -> list[str]:
    """Compare the last step of each sentence of `knp_text` with its batch parse."""
    batch_arcs = []
    for sentence in parser.parse(knp_text, "knp"):
        dependents = sentence.bunsetsu[:-1]
        heads = [dependent.head.index for dependent in dependents if dependent.head]
        batch_arcs.append((heads, "".join(dependent.label for dependent in dependents)))
    stream_arcs = [(step.heads, step.labels) for step in read_steps(parser, knp_text) if step.final]
    return _count_differences(batch_arcs, stream_arcs)


def _compare_prefix_steps(parser: kakari.Parser, knp_text: str, rng: random.Random) -> list[str]:
    """Compare the steps of a random prefix of each sentence of `knp_text` under two continuations."""
    sentences = [re.split(r"(?m)^(?=\* )", block)[1:] for block in knp_text.split("EOS\n")[:-1]]
    prefix_lengths = [rng.randrange(len(sentence)) for sentence in sentences]
    spliced_text = "".join(
        "".join([*sentence[:prefix_length], *rng.choice(sentences), "EOS\n"])
        for sentence, prefix_length in zip(sentences, prefix_lengths, strict=True)
    )

    def read_prefix_steps(text: str) -> list[Step]:
        return [
            step for step in read_steps(parser, text) if len(step.bunsetsu) <= prefix_lengths[step.sentence]
        ]

    return _count_differences(read_prefix_steps(knp_text), read_prefix_steps(spliced_text))


def _compare_fragmented_steps(parser: kakari.Parser, text: str, rng: random.Random) -> list[str]:
    """Compare the steps of `text` fed in one call with those of `text` fed in random fragments."""
    stream = parser.stream()
    fragment_offsets = accumulate((rng.randint(1, MAX_FRAGMENT_LENGTH) for _ in text), initial=0)
    steps = [step for start, end in pairwise(fragment_offsets) for step in stream.feed(text[start:end])]
    return _count_differences(parser.stream().feed(text), steps)


def check_invariants(parser: kakari.Parser, data_directory: Path) -> None:
    """Print how often steps on dev differ from batch parses, or depend on later input or on fragmentation."""
    dev_text = read_treebank(data_directory, "dev")
    rng = random.Random(0)
    rows = [
        ["the last step against `parse`", *_compare_final_steps(parser, dev_text)],
        ["steps, with another sentence as the rest", *_compare_prefix_steps(parser, dev_text, rng)],
    ]
    raw_text = "".join(chain.from_iterable(parse_chunks(parser, dev_text, "knp")))
    variants = {"as written": raw_text, "without punctuation": raw_text.translate(PUNCTUATION_DELETIONS)}
    for name, text in variants.items():
        cells = _compare_fragmented_steps(parser, text, rng)
        rows.append([f"steps of raw text in random fragments, {name}", *cells])
    print_table("What must not vary, on dev", ["", "compared", "differ"], rows)


def _time_calls[Input](
    function: Callable[[Input], Step | list[Step]], inputs: Iterable[Input]
) -> list[StepTiming]:
    """Call `function` on each of `inputs`, and return the timings of the calls that return a step."""
    timings = []
    for value in inputs:
        start_time_ns = time.thread_time_ns()
        result = function(value)
        milliseconds = (time.thread_time_ns() - start_time_ns) / 1e6
        if result:
            last_step = result if isinstance(result, Step) else result[-1]
            timings.append(StepTiming(milliseconds, last_step.final))
    return timings


def _format_timings(timings: Sequence[StepTiming]) -> list[str]:
    """Return the cells of TIMING_COLUMNS for `timings`."""
    durations = [timing.milliseconds for timing in timings]
    non_final_durations = [timing.milliseconds for timing in timings if not timing.is_final]
    percentiles = [*np.percentile(durations, [50, 99]), np.percentile(non_final_durations, 99)]
    return [f"{len(timings):,}", *(f"{value:.2f}" for value in percentiles)]


class _BunsetsuPipe(io.RawIOBase):
    """Simulates a pipe: each read returns one bunsetsu of `knp_text`, through the line that terminates it."""

    def __init__(self, knp_text: str) -> None:
        self._blocks = (block.encode() for block in re.findall(r"(?ms).*?^(?:\* |EOS)[^\n]*\n", knp_text))

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        if not view:  # the reader calls read(0) to distinguish text from binary streams
            return 0
        block = next(self._blocks, b"")
        view[: len(block)] = block
        return len(block)


def measure_latency(parser: kakari.Parser, data_directory: Path) -> None:
    """Print the CPU time of a step on dev. Training sentences warm each stream, so dev has unseen words."""
    training_blocks = read_treebank(data_directory, "train").split("EOS\n")[:-1]
    warmup_blocks = random.Random(0).sample(training_blocks, WARMUP_SENTENCE_COUNT)
    knp_text = "".join(f"{block}EOS\n" for block in warmup_blocks) + read_treebank(data_directory, "dev")
    sentences = parse_chunks(parser, knp_text, "knp")
    push_arguments = make_push_arguments(sentences)
    raw_text = "".join("".join(sentence) + "\n" for sentence in sentences)
    piped_steps = parser.stream().read(cast(BinaryIO, _BunsetsuPipe(knp_text)), "knp")
    push_stream = parser.stream()
    timings_by_input = {
        "KNP's format from a pipe": _time_calls(lambda _: next(piped_steps), push_arguments),
        "`push`, which tokenizes": _time_calls(
            lambda arguments: push_stream.push(*arguments), push_arguments
        ),
        "`feed`, which also finds bunsetsu": _time_calls(parser.stream().feed, raw_text),
    }
    warmup_step_count = sum(map(len, sentences[:WARMUP_SENTENCE_COUNT]))
    rows = [
        [name, *_format_timings(timings[warmup_step_count:])] for name, timings in timings_by_input.items()
    ]
    print_table(f"The CPU time of a step on dev ({describe_machine()})", ["input", *TIMING_COLUMNS], rows)


class _SentenceRecorder:
    """Feeds `stream`, and records the length of each sentence that it ends."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.bunsetsu_counts: list[int] = []
        self.character_counts: list[int] = []

    def feed_text(self, text: str) -> list[Step]:
        steps = self._stream.feed(text)
        for step in steps:
            if step.final:
                self.bunsetsu_counts.append(len(step.bunsetsu))
                self.character_counts.append(sum(map(len, step.bunsetsu)))
        return steps


def _read_resident_megabytes() -> float:
    page_count = int(Path("/proc/self/statm").read_text().split()[1])
    return page_count * resource.getpagesize() / 2**20


def measure_endless_stream(parser: kakari.Parser, data_directory: Path) -> None:
    """Print the latency, memory and sentence splitting on dev, repeated without punctuation or newlines."""
    sentences = [
        remove_whitespace("".join(sentence)).translate(PUNCTUATION_DELETIONS)
        for sentence in parse_chunks(parser, read_treebank(data_directory, "dev"), "knp")
    ]
    text = "".join(sentences)
    characters = cycle(text)
    recorder = _SentenceRecorder(parser.stream())
    rows = []
    for interval_index in range(ENDLESS_INTERVAL_COUNT):
        cells = _format_timings(
            _time_calls(recorder.feed_text, islice(characters, ENDLESS_INTERVAL_CHARACTER_COUNT))
        )
        character_count = (interval_index + 1) * ENDLESS_INTERVAL_CHARACTER_COUNT
        rows.append([f"{character_count:,}", *cells, f"{_read_resident_megabytes():.1f}"])
    print_table("An endless stream", ["letters", *TIMING_COLUMNS, "resident MB"], rows)

    bunsetsu_counts = recorder.bunsetsu_counts
    gold_ends = set(accumulate(map(len, sentences)))
    correct_end_count = sum(end % len(text) in gold_ends for end in accumulate(recorder.character_counts))
    repetition_count = sum(recorder.character_counts) / len(text)
    chance_precision = len(sentences) * repetition_count / sum(bunsetsu_counts)
    print(
        f"\n{len(bunsetsu_counts):,} sentences of {np.mean(bunsetsu_counts):.0f} bunsetsu on average, "
        f"{max(bunsetsu_counts)} at most. "
        f"{correct_end_count / len(bunsetsu_counts):.0%} end where a sentence of dev does; "
        f"by chance, {chance_precision:.0%} would."
    )


SECTIONS = {
    "accuracy": measure_accuracy,
    "invariants": check_invariants,
    "latency": measure_latency,
    "endless": measure_endless_stream,
}


def main() -> None:
    argument_parser = argparse.ArgumentParser(description=__doc__)
    argument_parser.add_argument("data", type=Path)
    argument_parser.add_argument("parts", nargs="*", choices=SECTIONS)
    argument_parser.add_argument("-g", "--grammar", default="ja")
    arguments = argument_parser.parse_intermixed_args()
    parser = kakari.load(arguments.grammar)
    for section_name in arguments.parts or SECTIONS:
        SECTIONS[section_name](parser, arguments.data)


if __name__ == "__main__":
    main()
