"""Builds the reports over corpus files, with the same functions as the corresponding commands."""

import base64
import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kakari.analysis import rule_growth_report, rule_statistics_report
from kakari.analysis.rule_growth import measure_growth
from kakari.analysis.rule_statistics import compute_rule_statistics
from kakari.evaluation import report
from kakari.evaluation.evaluator import evaluate_grammar
from kakari.evaluation.gold_corpus import read_gold_corpus
from kakari.mining import mine
from kakari.query import concordance, treebank_search
from kakari.query.parsed_corpus import CorpusFile
from kakari.runtime.data.json_schema import to_json_object
from kakari.suites.loader import SuiteFile
from kakari.workbench.overlay_compiler import CompiledGrammar

MAX_EXAMPLES = 5
MAX_ERROR_GROUPS = 40
MAX_HITS = 200
MAX_COLLOCATIONS = 200


def build_rule_statistics(compiled: CompiledGrammar, paths: Sequence[Path], ablate: bool) -> dict[str, Any]:
    """Return the statistics of each rule on the gold trees in `paths`."""
    gold = read_gold_corpus(paths, compiled.grammar.config)
    statistics = compute_rule_statistics(compiled.grammar, gold, ablate, MAX_EXAMPLES)
    rules = [
        {**to_json_object(rule), "remark": rule_statistics_report.format_remark(rule)}
        for rule in statistics.rules
    ]
    return {**to_json_object(statistics), "rules": rules}


def build_error_report(
    compiled: CompiledGrammar, paths: Sequence[Path], from_raw_text: bool
) -> dict[str, Any]:
    """Return the accuracy tables and the error groups for the gold trees in `paths`."""
    gold = read_gold_corpus(paths, compiled.grammar.config)
    evaluation = evaluate_grammar(compiled.parser.engine, gold, from_raw_text, MAX_ERROR_GROUPS, MAX_EXAMPLES)
    tables = [
        table for table in report.build_evaluation_tables(evaluation) if "examples" not in table.columns
    ]
    return {"tables": tables, "arcs": evaluation.arc_errors, "boundaries": evaluation.boundary_errors}


def build_growth_report(compiled: CompiledGrammar, paths: Sequence[Path], by_kind: bool) -> dict[str, Any]:
    """Return the growth tables for the gold trees in `paths`, and their plot as base64-encoded SVG."""
    gold = read_gold_corpus(paths, compiled.grammar.config)
    growth = measure_growth(compiled.grammar, gold, by_kind)
    plot = base64.b64encode(rule_growth_report.render_plot(growth, "svg")).decode()
    return {"tables": rule_growth_report.build_growth_tables(growth), "plot": plot}


def search_files(
    compiled: CompiledGrammar, corpus_files: Sequence[CorpusFile], pattern: str, count_by: str, reparse: bool
) -> dict[str, Any]:
    """Return the matches of `pattern`, with counts by the expression `count_by` unless it is blank."""
    count_expressions = [count_by] if count_by.strip() else []
    result = treebank_search.search_corpus(
        compiled.grammar, pattern, corpus_files, (), count_expressions, MAX_HITS, None, reparse
    )
    tables = concordance.build_query_tables(result) if result.counts else []
    count_tables = [replace(table, rows=table.rows[:MAX_HITS]) for table in tables]
    return {**to_json_object(result), "counts": count_tables}


def extract_suite_text(suite_path: Path) -> io.BytesIO:
    """Return the sentences of a suite without annotations, each at its original line number."""
    text_by_line = {case.line: case.text for case in SuiteFile(str(suite_path)).read_cases()}
    line_count = max(text_by_line, default=0)
    lines = [text_by_line.get(line_number, "") + "\n" for line_number in range(1, line_count + 1)]
    stream = io.BytesIO("".join(lines).encode())
    stream.name = str(suite_path)
    return stream


def mine_collocations(
    compiled: CompiledGrammar, sources: Sequence[Path | io.BytesIO], **settings: Any
) -> dict[str, Any]:
    """Return the top collocations of `sources`. `settings` are keyword arguments of `mine`."""
    rows = mine(sources, grammar=compiled.grammar, top=MAX_COLLOCATIONS, examples=MAX_EXAMPLES, **settings)
    return {"rows": list(rows)}
