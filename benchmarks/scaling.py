"""Times compilation and parsing as a synthetic grammar grows to 5,000 rules and 500,000 lexicon rows.

DATA holds text/*.txt.gz. See docs/benchmarks.md.
"""

import argparse
import random
import re
import tempfile
from collections import Counter
from itertools import islice
from pathlib import Path

from data_files import read_text_lines
from processes import KAKARI, describe_machine, measure_command, print_table

LEXICON_ROWS_PER_RULE = 100
WORD_GROUP_COUNT = 200
FREQUENT_WORD_COUNT = 3000
PARTICLES = ("が", "を", "に", "で", "と", "は", "の", "から")
RULE_TEMPLATES = (
    'class synthetic_{index}\n  match "{word}" {particle} $',
    'attach synthetic_{index}\n  prefer 1 when dep.synthetic_{previous_index} and head.has("{other_word}")',
    "attach synthetic_{index}\n"
    '  avoid 1 when dep.ends({particle}) and dep.has("{word}") and head.synthetic_group = {group}',
    "attach synthetic_{index}\n"
    '  prefer 1 when dep.synthetic_group = {group} and head.starts("{other_word}") and distance < 4',
    'chunk synthetic_{index}\n  join 1 "{word}" / "{other_word}"',
)
TABLE_HEADER = (
    "added rules",
    "lexicon rows",
    "compile, CPU s",
    "peak MB",
    "parse, CPU µs a sentence",
    "peak MB",
)


def write_grammar(directory: Path, rule_count: int, words: list[str]) -> None:
    """Write a grammar that adds `rule_count` rules and a lexicon to `ja-rules`.

    The rules refer to the first of `words`, which are sorted by descending frequency, so that they fire.
    """
    rng = random.Random(0)
    row_count = rule_count * LEXICON_ROWS_PER_RULE
    entries = words[:row_count]
    entries += [f"語{index}" for index in range(row_count - len(entries))]
    rows = "".join(f"{entry}\t{rng.randrange(WORD_GROUP_COUNT)}\n" for entry in entries)
    (directory / "lexicon.tsv").write_text("word\tgroup\n" + rows, "utf-8")
    declarations = [
        'include "ja-rules"',
        'table synthetic from "lexicon.tsv"',
        "attribute synthetic_group = synthetic(first_token.lemma).group",
    ]
    for index in range(rule_count):
        word, other_word = rng.sample(words[:FREQUENT_WORD_COUNT], 2)
        rule = RULE_TEMPLATES[index % len(RULE_TEMPLATES)].format(
            index=index,
            previous_index=index - 1,
            word=word,
            other_word=other_word,
            particle=rng.choice(PARTICLES),
            group=rng.randrange(WORD_GROUP_COUNT),
        )
        declarations.append(rule)
    (directory / "grammar.kkr").write_text("\n".join(declarations) + "\n", "utf-8")


def measure_grammar(directory: Path, sentences: list[str]) -> list[str]:
    """Return the time and memory cells for compiling the grammar in `directory` and parsing `sentences`."""
    corpus_path = directory / "corpus.txt"
    startup_path = directory / "startup.txt"
    parser_path = directory / "parser.kkp"
    corpus_path.write_text("\n".join(sentences), "utf-8")
    startup_path.write_text(sentences[0], "utf-8")
    compile_usage = measure_command((*KAKARI, "compile", "-g", directory, "-o", parser_path))
    parse_command = (*KAKARI, "parse", "-g", parser_path, "--from", "lines", "--to", "cabocha")
    startup_usage = measure_command((*parse_command, startup_path))
    parse_usage = measure_command((*parse_command, corpus_path))
    microseconds_per_sentence = (parse_usage.cpu_seconds - startup_usage.cpu_seconds) / len(sentences) * 1e6
    return [
        f"{compile_usage.cpu_seconds:.1f}",
        f"{compile_usage.peak_megabytes:,.0f}",
        f"{microseconds_per_sentence:,.0f}",
        f"{parse_usage.peak_megabytes:,.0f}",
    ]


def main() -> None:
    argument_parser = argparse.ArgumentParser(description=__doc__)
    argument_parser.add_argument("data", type=Path, metavar="DATA")
    argument_parser.add_argument("--rules", type=int, nargs="+", default=[50, 500, 1500, 5000])
    argument_parser.add_argument("--sentences", type=int, default=20_000)
    arguments = argument_parser.parse_args()
    sentences = list(islice(read_text_lines(arguments.data), arguments.sentences))
    # Pairs of kanji approximate words without a tokenizer.
    word_counts = Counter(word for sentence in sentences for word in re.findall("[一-龠]{2}", sentence))
    words = [word for word, _ in word_counts.most_common()]
    print(f"{describe_machine()}.")
    measure_command((*KAKARI, "warmup", "-g", "ja-rules"))
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for rule_count in arguments.rules:
            write_grammar(Path(directory), rule_count, words)
            cells = measure_grammar(Path(directory), sentences)
            rows.append([f"{rule_count:,}", f"{rule_count * LEXICON_ROWS_PER_RULE:,}", *cells])
    print_table("A growing grammar", TABLE_HEADER, rows)


if __name__ == "__main__":
    main()
