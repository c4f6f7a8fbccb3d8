"""The Python functions behind `kakari suggest`."""

import os
from collections.abc import Sequence

from kakari.argument_checks import require_integer, require_text
from kakari.compiler.driver import Grammar
from kakari.evaluation.gold_corpus import GoldCorpus, read_gold_corpus
from kakari.loading import GrammarName, load_grammar
from kakari.locations import split_location
from kakari.runtime.errors import KakariError
from kakari.runtime.progress import ProgressCallback, ignore_progress
from kakari.runtime.tokenization.tokenizer import Tokenizer
from kakari.suggestion.results import SuggestionList, SuggestionReport
from kakari.suggestion.sentence_fixes import suggest_sentence_fixes
from kakari.suggestion.suggester import suggest_rules
from kakari.suites.case_files import SuiteCase, read_cases
from kakari.suites.loader import Suite, SuiteFile, make_annotated_batch

type GoldPaths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_MAX_LIMIT = 1000
_TYPED_SENTENCE_NAME = "<sentence>"


def _list_paths(gold: GoldPaths) -> list[str | os.PathLike[str]]:
    return [gold] if isinstance(gold, str | os.PathLike) else list(gold)


def suggest(
    gold: GoldPaths,
    grammar: GrammarName = None,
    limit: int = 20,
    *,
    format: str | None = None,
    encoding: str = "utf-8",
    tagset: str | None = None,
    report_progress: ProgressCallback = ignore_progress,
) -> SuggestionReport:
    """Return up to `limit` new rules for `grammar` that correct heads in the treebanks or suites `gold`.

    `grammar` is what `-g` takes. `format`, `encoding` and `tagset` describe the files of `gold`.
    """
    limit = require_integer(limit, "limit", 1, _MAX_LIMIT)
    loaded_grammar = load_grammar(grammar)
    corpus = read_gold_corpus(_list_paths(gold), loaded_grammar.config, format, encoding, tagset)
    return suggest_rules(loaded_grammar, corpus, limit, report_progress)


def _make_case_corpus(grammar: Grammar, file_name: str, case: SuiteCase, tagset: str | None) -> GoldCorpus:
    batch = make_annotated_batch(Tokenizer(grammar.config, tagset), file_name, [case])
    return GoldCorpus(batch, [file_name], {0: case} if case.has_alternatives else {})


def _require_arcs(location: str, cases: Sequence[SuiteCase]) -> None:
    if len(cases) != 1 or not any(annotation.arcs for annotation in cases[0].annotations):
        raise KakariError(
            f"{location}: expected one sentence with a correct arc, as in `DEPENDENT => / OTHER / *HEAD`"
        )


def _read_located_sentence(grammar: Grammar, file: SuiteFile, line_number: int) -> GoldCorpus:
    suite = Suite(file, grammar.config)
    case_indices = suite.find_cases_on_line(line_number)[:1]
    _require_arcs(f"{file.path}:{line_number}", [suite.cases[index] for index in case_indices])
    if suite.keeps_tokens:
        return GoldCorpus(suite.get_batch(grammar.config, case_indices), [file.path])
    return _make_case_corpus(grammar, file.path, suite.cases[case_indices[0]], file.tagset)


def suggest_for(
    sentence: str,
    gold: GoldPaths = (),
    grammar: GrammarName = None,
    *,
    format: str | None = None,
    encoding: str = "utf-8",
    tagset: str | None = None,
) -> SuggestionList:
    """Return alternative rules that correct `sentence`, which is FILE:LINE or a line as a suite has it.

    Their effects are counted in `gold`, by default FILE. The other arguments are those of `suggest`.
    """
    location = split_location(require_text(sentence, "sentence"))
    paths = _list_paths(gold) or ([location[0]] if location else [])
    if not paths:
        raise KakariError("name a suite or treebank in which to count the effects of the rules")
    loaded_grammar = load_grammar(grammar)
    if location:
        file_name, line_number = location
        file = SuiteFile(file_name, format, encoding, tagset)
        target = _read_located_sentence(loaded_grammar, file, line_number)
    else:
        cases = read_cases(_TYPED_SENTENCE_NAME, sentence)
        _require_arcs(sentence, cases)
        target = _make_case_corpus(loaded_grammar, _TYPED_SENTENCE_NAME, cases[0], tagset)
    corpus = read_gold_corpus(paths, loaded_grammar.config, format, encoding, tagset)
    return suggest_sentence_fixes(loaded_grammar, target, corpus)
