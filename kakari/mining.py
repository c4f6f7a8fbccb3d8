"""Finds the repeated strings of a corpus. docs/collocations.md describes the options."""

import io
from typing import TYPE_CHECKING, Any

from kakari.argument_checks import require_text
from kakari.corpus_reader import CorpusReader, LazyGrammar, Sources, to_source_list
from kakari.reporting.mining_results import write_results
from kakari.runtime.errors import KakariError
from kakari.runtime.formats.input_stream import InputSource
from kakari.runtime.mining.corpus import MiningCorpus, make_mining_corpus
from kakari.runtime.mining.miner import mine_corpus
from kakari.runtime.mining.options import MiningOptions
from kakari.runtime.mining.results import Findings

if TYPE_CHECKING:
    from kakari.compiler.driver import Grammar
    from kakari.loading import GrammarName

__all__ = ["Findings", "mine", "mine_text", "write_results"]


def mine(
    corpus: Sources | None = None,
    *,
    grammar: GrammarName | Grammar = None,
    job: str | None = None,
    **settings: Any,
) -> Findings:
    """Mine files or binary streams, by a job that the grammar declares, by settings, or by both.

    The settings are `reference`, `format`, `encoding`, `text_column` and the fields of `MiningOptions`.
    """
    lazy_grammar = LazyGrammar(grammar)
    return run_mining_job(
        lazy_grammar, **resolve_job_settings(lazy_grammar, "mine", job, {"corpus": corpus, **settings})
    )


def mine_text(text: str, **settings: Any) -> Findings:
    """Mine the string `text`. `settings` are the keyword arguments of `mine`."""
    require_text(text)
    return mine(io.BytesIO(text.encode(errors="surrogatepass")), **settings)


def resolve_job_settings(
    grammar: LazyGrammar, kind: str, job: str | None, overrides: dict[str, Any]
) -> dict[str, Any]:
    """Return the settings of the declared `job` of `kind`, if any, updated by non-None `overrides`."""
    overrides = {name: value for name, value in overrides.items() if value is not None}
    if job is None:
        return overrides
    return grammar.compiled.read_job_settings(kind, job) | overrides


def run_mining_job(
    grammar: LazyGrammar,
    corpus: Sources | None = None,
    reference: Sources | None = None,
    format: str | None = None,
    encoding: str = "utf-8",
    text_column: str | None = None,
    **settings: Any,
) -> Findings:
    """Read and mine `corpus`. `settings` are the fields of `MiningOptions`.

    `format`, `encoding` and `text_column` apply to both `corpus` and `reference`.
    """
    options = MiningOptions(**settings)
    reader = CorpusReader(grammar, format, encoding, text_column)
    unit = options.unit or ("token" if format == "tokens" else "character")
    patterns = [pattern for pattern in (options.pattern, options.second_pattern) if pattern]
    if format == "tokens" and (unit == "lemma" or options.boundary == "bunsetsu" or patterns):
        raise KakariError("lemmas, bunsetsu and patterns need tags, which words between spaces do not have")
    if not (sources := to_source_list(corpus)):
        raise KakariError("there is nothing to mine: name a corpus")
    matcher_builders = {}
    for pattern in patterns:
        from kakari.mining_patterns import compile_pattern

        matcher_builders[pattern] = compile_pattern(grammar.compiled, pattern)

    def read_corpus(sources: list[InputSource], has_filter: bool) -> MiningCorpus:
        if unit == "character" and not has_filter:
            return make_mining_corpus(unit, reader.read_text(sources), None)
        text, tokens = reader.read_tokens(
            sources, needs_bunsetsu=has_filter and options.boundary == "bunsetsu"
        )
        return make_mining_corpus(unit, text, tokens)

    mining_corpus = read_corpus(sources, options.has_filter)
    matchers = {pattern: build_matcher(mining_corpus) for pattern, build_matcher in matcher_builders.items()}
    reference_sources = to_source_list(reference)
    reference_corpus = read_corpus(reference_sources, has_filter=False) if reference_sources else None
    return mine_corpus(mining_corpus, options, reference_corpus, matchers)
