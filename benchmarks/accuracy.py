"""Compares the accuracy of a grammar with the `jdepp` wheel's, and measures its confidence calibration.

DATA holds corpora/*-dev.knp.gz and peers/jdepp-model.tar.xz. See docs/benchmarks.md.
"""

import argparse
import subprocess
import tempfile
from decimal import ROUND_HALF_UP, Decimal
from itertools import pairwise
from pathlib import Path

from data_files import extract_jdepp_model, find_treebanks
from parsing import CLIENT_COMMAND, MECAB
from processes import print_table

import kakari
from kakari.evaluation.alignment import Alignment
from kakari.evaluation.gold_corpus import make_parser_input, read_gold_corpus
from kakari.evaluation.metrics import compute_dependency_f1
from kakari.runtime.data.batch import Batch
from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.structures.string_table import unpack_strings

LONG_SENTENCE_BUNSETSU_COUNT = 10
CONFIDENCE_BIN_EDGES = (0, 0.5, 0.7, 0.85, 0.95, 0.99, 1.001)


def parse_with_jdepp(data_directory: Path, gold: Batch, config: GrammarConfig) -> Batch:
    """Tag the text of `gold` with MeCab, parse it with the `jdepp` wheel, and read that with `config`."""
    raw_text = "".join(f"{text}\n" for text in unpack_strings(gold.text, gold.text_offsets))
    with tempfile.TemporaryDirectory() as directory:
        model_directory = extract_jdepp_model(data_directory, Path(directory))
        tagged_path = Path(directory, "dev.mecab")
        parsed_path = Path(directory, "jdepp.cabocha")
        subprocess.run([*MECAB, "-o", tagged_path], input=raw_text.encode(), check=True)
        jdepp_command = [*CLIENT_COMMAND, "jdepp", model_directory, tagged_path]
        parsed_path.write_bytes(subprocess.check_output(jdepp_command))
        return read_gold_corpus([parsed_path], config).batch


def format_f1(f1: float) -> str:
    """Round `f1` half up from two decimal places to one; formatting the float 81.05 would give 81.0."""
    return str(Decimal(str(f1)).quantize(Decimal("0.1"), ROUND_HALF_UP))


def print_accuracy_table(gold: Batch, parses_by_parser: dict[str, Batch]) -> None:
    """Print the dep_f1 of each of `parses_by_parser` on all sentences of `gold`, and on the long ones."""
    rows = []
    for parser_name, parsed in parses_by_parser.items():
        alignment = Alignment(gold, parsed)
        overall_f1 = compute_dependency_f1(alignment)
        long_sentence_f1 = compute_dependency_f1(alignment, LONG_SENTENCE_BUNSETSU_COUNT)
        rows.append((parser_name, format_f1(overall_f1), format_f1(long_sentence_f1)))
    header = ("parser", "all sentences", f"{LONG_SENTENCE_BUNSETSU_COUNT} bunsetsu and more")
    print_table("dep_f1 from raw text", header, rows)


def print_calibration_table(alignment: Alignment) -> None:
    """Print the mean confidence and the accuracy of the arcs of `alignment` in each confidence bin."""
    predicted_confidences = alignment.predicted.trees.confidence
    if predicted_confidences is None:  # a grammar without models
        return
    confidences = predicted_confidences[alignment.aligned_indices[alignment.is_comparable]]
    is_correct = alignment.has_correct_head[alignment.is_comparable]
    rows = []
    for lower_edge, upper_edge in pairwise(CONFIDENCE_BIN_EDGES):
        is_in_bin = (lower_edge <= confidences) & (confidences < upper_edge)
        if not is_in_bin.any():
            continue
        mean_confidence = confidences[is_in_bin].mean()
        accuracy = is_correct[is_in_bin].mean()
        rows.append(
            (f"from {lower_edge}", f"{is_in_bin.sum():,}", f"{mean_confidence:.3f}", f"{accuracy:.3f}")
        )
    print_table("Confidence, with gold bunsetsu", ("band", "arcs", "mean confidence", "right"), rows)


def main() -> None:
    argument_parser = argparse.ArgumentParser(description=__doc__)
    argument_parser.add_argument("data", type=Path, metavar="DATA")
    argument_parser.add_argument("-g", "--grammar", default="ja")
    arguments = argument_parser.parse_args()
    engine = kakari.load(arguments.grammar).engine
    gold = read_gold_corpus(find_treebanks(arguments.data, "dev"), engine.config).batch
    parses_by_parser: dict[str, Batch] = {
        f"`{arguments.grammar}`": engine.parse(make_parser_input(gold, engine.config, raw=True)),
        "`jdepp` wheel": parse_with_jdepp(arguments.data, gold, engine.config),
    }
    print_accuracy_table(gold, parses_by_parser)
    print_calibration_table(Alignment(gold, engine.parse(gold)))


if __name__ == "__main__":
    main()
