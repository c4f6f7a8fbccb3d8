"""The Python programs that parsing.py times, each in a separate process.

A client imports its library itself, so that its time and memory exclude those of the other library.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Iterator
from itertools import islice

LATENCY_SENTENCE_COUNT = 4000
_BLOCK_CHARACTER_COUNT = 1 << 18


def read_sentences(path: str) -> Iterator[str]:
    """Yield the sentences of `path`: MeCab output if its suffix is .mecab, otherwise one raw line each."""
    with open(path, encoding="utf-8", errors="ignore") as stream:
        if not path.endswith(".mecab"):
            yield from (line[:-1] for line in stream)
            return
        remainder = ""
        while block := stream.read(_BLOCK_CHARACTER_COUNT):
            *sentences, remainder = (remainder + block).split("EOS\n")
            yield from (sentence + "EOS\n" for sentence in sentences)


def run_jdepp(model_directory: str, path: str) -> None:
    """Print the parses that the `jdepp` wheel gives for the MeCab output at `path`."""
    from jdepp import Jdepp  # type: ignore[import-not-found, import-untyped, unused-ignore]

    parser = Jdepp()
    parser.load_model(model_directory)
    for sentence in read_sentences(path):
        sys.stdout.write(str(parser.parse_from_postagged(sentence)))


def run_parse_many(grammar: str, path: str) -> None:
    """Parse the sentences of `path` with `Parser.parse_many`, and discard the results."""
    import kakari

    input_format = "mecab" if path.endswith(".mecab") else "lines"
    for _ in kakari.load(grammar).parse_many(read_sentences(path), input_format):
        pass


def run_parse_file(grammar: str, path: str) -> None:
    """Parse `path` with `Parser.parse_file`, and discard the results."""
    import kakari

    for _ in kakari.load(grammar).parse_file(path):
        pass


def print_median_latency(grammar: str, path: str) -> None:
    """Print the median milliseconds of `Parser.parse` on a sentence of `path`; the first half is warm-up."""
    import kakari

    parser = kakari.load(grammar)
    durations = []
    for sentence in islice(read_sentences(path), LATENCY_SENTENCE_COUNT):
        start_time = time.perf_counter()
        parser.parse(sentence)
        durations.append(time.perf_counter() - start_time)
    print(1000 * statistics.median(durations[len(durations) // 2 :]))


CLIENTS = {
    "jdepp": run_jdepp,
    "parse_many": run_parse_many,
    "parse_file": run_parse_file,
    "latency": print_median_latency,
}


def main() -> None:
    argument_parser = argparse.ArgumentParser(description=__doc__)
    argument_parser.add_argument("client", choices=CLIENTS)
    argument_parser.add_argument("model", help="a grammar, or the model directory of jdepp")
    argument_parser.add_argument("file")
    arguments = argument_parser.parse_args()
    CLIENTS[arguments.client](arguments.model, arguments.file)


if __name__ == "__main__":
    main()
