"""Runs the `example` and `counter` clauses of a grammar, in batches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, batched, pairwise

import numpy as np

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.driver import Grammar
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering import rules
from kakari.compiler.lowering.value_types import TypedValue, ValueKind, convert_to_predicate
from kakari.dsl import ast_nodes
from kakari.dsl.ast_nodes import Declaration, Expression
from kakari.dsl.ast_traversal import flatten_operands
from kakari.dsl.diagnostics import Diagnostic, GrammarError, make_warning
from kakari.dsl.formatter.kkr_printer import format_node
from kakari.runtime.data.batch import LABELS, Batch
from kakari.runtime.data.grammar_config import Tagset
from kakari.runtime.data.word_encoding import parse_word_columns
from kakari.runtime.errors import KakariError, MissingDictionaryError
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.tokenization.tokenizer import Tokenizer
from kakari.runtime.vm.bytecode import BUNSETSU_LEVEL, PAIR_LEVEL, TOKEN_LEVEL, Opcode
from kakari.validation.example_cases import ExampleCase, parse_example

# Each case of a group is evaluated on all its sentences, so an unbounded group would take quadratic time.
_MAX_GROUP_SIZE = 64


def run_examples(
    grammar: Grammar, declarations: Iterable[Declaration], overruling_models: Mapping[str, Sequence[str]]
) -> tuple[int, list[Diagnostic]]:
    """Run the examples of `declarations`; return their number, and the failures and warnings.

    `overruling_models` maps a rule's name to the models that replace it. Such a rule must fire on its
    examples, but a parse that differs from one is an OverruledExample warning.
    """
    cases = []
    diagnostics = []
    example_count = 0
    for declaration in declarations:
        for clause in declaration.get_clauses(ast_nodes.SentenceClause):
            example_count += 1
            try:
                model_names = overruling_models.get(declaration.name.text, ())
                cases.append(parse_example(declaration, clause, model_names))
            except GrammarError as error:
                diagnostics += error.diagnostics
    if cases:
        diagnostics += _ExampleRunner(grammar, cases).run_cases()
    return example_count, diagnostics


def lower_rule_firing_count(grammar: Grammar, declaration: ast_nodes.RuleDeclaration) -> Node:
    """Return the node for how often the rule `declaration` of `grammar` counts at a boundary or an arc."""
    lowerer = grammar.lowerer
    is_chunk_rule = isinstance(declaration, ast_nodes.ChunkDeclaration)
    scope = lowerer.make_boundary_scope() if is_chunk_rule else lowerer.make_pair_scope()
    return rules.lower_firing_count(lowerer, rules.get_rule(lowerer, declaration), scope)


class _ParsedSentence:
    """The sentence `sentence_index` of the parsed `batch`, whose words are in `tagset`.

    Token indices are those of the batch; bunsetsu indices count from the start of the sentence.
    """

    def __init__(self, batch: Batch, sentence_index: int, tagset: Tagset) -> None:
        self.batch = batch
        self.trees = batch.require_trees().trees
        self.token_indices = range(*batch.token_offsets[sentence_index : sentence_index + 2])
        self.batch_bunsetsu_indices = range(*self.trees.offsets[sentence_index : sentence_index + 2])
        self._tagset = tagset

    def get_surface(self, token_index: int) -> str:
        batch = self.batch
        return bytes(batch.text[batch.token_start[token_index] : batch.token_end[token_index]]).decode()

    def get_token_indices(self, bunsetsu_index: int) -> range:
        batch_index = self.batch_bunsetsu_indices[bunsetsu_index]
        return range(self.trees.first_token[batch_index], self.trees.end_token[batch_index])

    def get_bunsetsu_texts(self) -> list[str]:
        """Return the text of each bunsetsu, without whitespace."""
        indices = range(len(self.batch_bunsetsu_indices))
        return ["".join(map(self.get_surface, self.get_token_indices(index))) for index in indices]

    def get_word(self, token_index: int) -> str:
        """Return the word that rules see at `token_index`; "" if it is joined to the previous token."""
        batch = self.batch
        word_ids = batch.token_word if batch.analyzed_word is None else batch.analyzed_word
        word_id = int(word_ids[token_index])
        return (batch.analyzed_vocabulary or batch.vocabulary).words[word_id] if word_id else ""

    def format_tokens(self, bunsetsu_index: int | None = None) -> str:
        """Return the surfaces and tags of the bunsetsu `bunsetsu_index`, by default of the sentence."""
        indices = self.token_indices if bunsetsu_index is None else self.get_token_indices(bunsetsu_index)
        return " ".join(self._format_word(word) for word in map(self.get_word, indices) if word)

    def _format_word(self, word: str) -> str:
        surface = word.partition("\t")[0]
        columns = parse_word_columns(word, self._tagset)
        tags = [
            tag
            for column, tag in columns.items()
            if tag and (column in self._tagset.tags_by_column or column == "pos")
        ]
        if columns["lemma"] not in (None, surface):
            tags.append(f"lemma={columns['lemma']}")
        return f"{surface}[{' '.join(tags)}]"


class _ExampleRunner:
    """Runs `cases` against `grammar`, with one probe program and one batch for each group of cases."""

    def __init__(self, grammar: Grammar, cases: list[ExampleCase]) -> None:
        self._grammar = grammar
        self._lowerer = grammar.lowerer
        self._tokenizer = Tokenizer(grammar.config)
        self._groups_by_probe = {
            f"examples {index}": group for index, group in enumerate(_group_cases(cases))
        }
        requests = {}
        for probe_name, group in self._groups_by_probe.items():
            if group[0].level is not None:
                results = [self._lower_declaration(case.declaration) for case in group]
                requests[probe_name] = ProgramRequest(group[0].level, results)
        self._engine = grammar.build_engine(requests)
        self._unfired_cases: list[tuple[ExampleCase, _ParsedSentence]] = []

    def _lower_declaration(self, declaration: Declaration) -> Node:
        """Return a node that is non-zero where the rule, class or attribute `declaration` holds."""
        if isinstance(declaration, ast_nodes.RuleDeclaration):
            return lower_rule_firing_count(self._grammar, declaration)
        lowered = self._lowerer.resolve_attribute(ValueKind.BUNSETSU, declaration.name)
        assert lowered is not None
        if isinstance(lowered, TypedValue):
            return convert_to_predicate(self._lowerer.graph, lowered, declaration.span)
        return self._lowerer.graph.apply_op(Opcode.LESS, lowered.start, lowered.end)  # it is not empty

    def _get_rule(self, case: ExampleCase) -> rules.Rule:
        assert isinstance(case.declaration, ast_nodes.RuleDeclaration)
        return rules.get_rule(self._lowerer, case.declaration)

    def run_cases(self) -> list[Diagnostic]:
        """Return an error for each failing case, and warnings."""
        diagnostics: list[Diagnostic] = []
        for probe_name, group in self._groups_by_probe.items():
            diagnostics += filter(None, self._run_group(group, probe_name))
        return diagnostics + self._explain_unfired_cases()

    def _run_group(self, group: Sequence[ExampleCase], probe_name: str) -> Iterator[Diagnostic | None]:
        """Yield the diagnostics of `group`, whose program is `probe_name`; None for a passing case."""
        level = group[0].level
        fired_repairs: list[tuple[int, str]] = []
        try:
            batch = self._engine.parse(self._engine.apply_repairs(self._tokenize_group(group), fired_repairs))
        except KakariError as error:
            # Only the users of another tagset need its dictionary.
            if isinstance(error, MissingDictionaryError) and group[0].tagset_name:
                yield make_warning(group[0].clause.span, str(error))
            else:
                yield group[0].make_failure(str(error))
            return
        sentences = self._split_batch(batch)
        if level in (BUNSETSU_LEVEL, PAIR_LEVEL):
            yield from self._check_chunking_in_running_text(group)
        if level is None:
            for index, (case, sentence) in enumerate(zip(group, sentences, strict=True)):
                yield self._check_word_case(
                    case, sentence, has_repair_fired=(index, case.name) in fired_repairs
                )
        elif level == PAIR_LEVEL:
            firing_counts = self._evaluate_arcs(group, sentences, probe_name)
            yield from map(self._check_arc_case, group, sentences, firing_counts, strict=True)
        else:
            check_case = _check_boundary_case if level == TOKEN_LEVEL else _check_bunsetsu_case
            values = self._engine.evaluate_program(batch, probe_name)
            yield from map(check_case, group, sentences, values, strict=True)

    def _tokenize_group(self, group: Sequence[ExampleCase]) -> Batch:
        """Tokenize the sentences of `group`, keeping the annotated bunsetsu unless they are under test."""
        if group[0].level in (BUNSETSU_LEVEL, PAIR_LEVEL):
            return self._tokenizer.tokenize_chunked([case.bunsetsu_texts for case in group])
        tagset_name = group[0].tagset_name
        tokenizer = Tokenizer(self._grammar.config, tagset_name) if tagset_name else self._tokenizer
        return tokenizer.tokenize([case.text for case in group])

    def _split_batch(self, batch: Batch) -> list[_ParsedSentence]:
        return [_ParsedSentence(batch, index, self._grammar.tagsets[0]) for index in range(len(batch))]

    def _check_chunking_in_running_text(self, group: Sequence[ExampleCase]) -> Iterator[Diagnostic]:
        """Warn of the cases in `group` that mark a bunsetsu which the grammar would not find by itself."""
        batch = self._engine.parse(self._tokenizer.tokenize([case.text for case in group]))
        for case, sentence in zip(group, self._split_batch(batch), strict=True):
            if case.is_counter:
                continue
            actual_texts = sentence.get_bunsetsu_texts()
            actual_spans = _compute_spans(actual_texts)
            expected_spans = _compute_spans(case.bunsetsu_texts)
            if any(expected_spans[index] not in actual_spans for index in case.marked_indices):
                message = f"in running text this is chunked differently: {' / '.join(actual_texts)}"
                yield make_warning(case.clause.span, message, "move the `/`, or add a `chunk` rule")

    def _check_word_case(
        self, case: ExampleCase, sentence: _ParsedSentence, *, has_repair_fired: bool
    ) -> Diagnostic | None:
        """Return the failure, if any, of the `case` of a word or a repair, parsed as `sentence`."""
        applies = has_repair_fired
        if isinstance(case.declaration, ast_nodes.WordDeclaration):
            [surface] = self._lowerer.lexicon.normalize_words(["".join(case.name.split())])
            words = map(sentence.get_word, sentence.token_indices)
            applies = any(word.partition("\t")[0] == surface for word in words)
        if applies == case.is_counter:
            message = f"{case.name} {'applies' if applies else 'does not apply'} here"
            return case.make_failure(message, f"its tokens are {sentence.format_tokens()}")
        return None if case.is_counter else _check_chunking(case, sentence)

    def _evaluate_arcs(
        self, group: Sequence[ExampleCase], sentences: Sequence[_ParsedSentence], probe_name: str
    ) -> list[Int32Array]:
        """Return, for each case of `group`, its rule's firing count on each head after its dependent."""
        dependents: list[int] = []
        heads: list[int] = []
        offsets = [0]
        for case, sentence in zip(group, sentences, strict=True):
            dependent, *candidate_heads = sentence.batch_bunsetsu_indices[case.marked_indices[0] :]
            dependents += [dependent] * len(candidate_heads)
            heads += candidate_heads
            offsets.append(len(heads))
        values = self._engine.evaluate_pairs(
            sentences[0].batch, probe_name, np.array(dependents, np.int32), np.array(heads, np.int32)
        )
        return [row[start:end] for row, (start, end) in zip(values, pairwise(offsets), strict=True)]

    def _check_arc_case(
        self, case: ExampleCase, sentence: _ParsedSentence, firing_counts: Int32Array
    ) -> Diagnostic | None:
        """Return the failure, if any, of `case`; `firing_counts` is its result from _evaluate_arcs."""
        dependent, head = case.marked_indices
        texts = case.bunsetsu_texts
        has_fired = bool(firing_counts[head - dependent - 1])
        if case.is_counter:
            message = f"{case.name} fires on {texts[dependent]} => {texts[head]}"
            return case.make_failure(message) if has_fired else None
        rule = self._get_rule(case)
        # A rule that penalizes arcs supports the example by firing on a competing head.
        weight_sign = rule.sign if rule.weight == 0 else np.sign(rule.weight or 0)
        has_negative_score = (firing_counts * weight_sign < 0).any()
        if isinstance(rule.effect, ast_nodes.ForbidClause) or has_negative_score:
            if not firing_counts.any():
                return case.make_failure(f"{case.name} fires on no arc from {texts[dependent]}")
        elif not has_fired:
            self._unfired_cases.append((case, sentence))
            return None
        return _check_parsed_arc(case, sentence)

    def _explain_unfired_cases(self) -> list[Diagnostic]:
        """Return failures that name the false conditions. Only these need a second engine."""
        if not self._unfired_cases:
            return []
        conditions_by_probe = {
            f"conditions {index}": self._split_conditions(case)
            for index, (case, _) in enumerate(self._unfired_cases)
        }
        requests = {}
        for probe_name, conditions in conditions_by_probe.items():
            scope = self._lowerer.make_pair_scope()
            predicates = [self._lowerer.lower_predicate(condition, scope) for condition in conditions]
            requests[probe_name] = ProgramRequest(PAIR_LEVEL, predicates)
        engine = self._grammar.build_engine(requests)
        failures = []
        for (case, sentence), probe_name in zip(self._unfired_cases, requests, strict=True):
            dependent, head = case.marked_indices
            dependents = np.array([sentence.batch_bunsetsu_indices[dependent]], np.int32)
            heads = np.array([sentence.batch_bunsetsu_indices[head]], np.int32)
            values = engine.evaluate_pairs(sentence.batch, probe_name, dependents, heads)
            results = zip(conditions_by_probe[probe_name], values, strict=True)
            cause = _format_unfired_cause([condition for condition, row in results if not row[0]])
            arc = f"{case.bunsetsu_texts[dependent]} => {case.bunsetsu_texts[head]}"
            hint = f"{cause} for {sentence.format_tokens(dependent)} => {sentence.format_tokens(head)}"
            failures.append(case.make_failure(f"{case.name} does not fire on {arc}", hint))
        return failures

    def _split_conditions(self, case: ExampleCase) -> list[Expression]:
        """Return the conditions of the rule of `case`, split at `and`."""
        conditions = self._get_rule(case).get_conditions()
        return [operand for condition in conditions for operand in flatten_operands(condition, "and")]


def _group_cases(cases: list[ExampleCase]) -> Iterator[tuple[ExampleCase, ...]]:
    """Yield `cases` in groups of one level and one tagset, with at most _MAX_GROUP_SIZE in each."""
    cases_by_key: dict[tuple[int | None, str | None], list[ExampleCase]] = {}
    for case in cases:
        cases_by_key.setdefault((case.level, case.tagset_name), []).append(case)
    for similar_cases in cases_by_key.values():
        yield from batched(similar_cases, _MAX_GROUP_SIZE, strict=False)


def _check_chunking(case: ExampleCase, sentence: _ParsedSentence) -> Diagnostic | None:
    """Return a failure if `sentence` has other bunsetsu than `case` states."""
    actual_texts = sentence.get_bunsetsu_texts()
    if _compute_spans(actual_texts) == _compute_spans(case.bunsetsu_texts):
        return None
    message = f"this example is chunked differently: {' / '.join(actual_texts)}"
    return case.make_parse_mismatch(message, f"its tokens are {sentence.format_tokens()}")


def _check_boundary_case(
    case: ExampleCase, sentence: _ParsedSentence, firing_counts: Int32Array
) -> Diagnostic | None:
    """Return the failure, if any, of a chunk rule's `case`. `firing_counts` is by token of the batch."""
    fired_indices = [index for index in sentence.token_indices[1:] if firing_counts[index]]
    if case.is_counter:
        if fired_indices:
            return case.make_failure(f"{case.name} applies before {sentence.get_surface(fired_indices[0])}")
        return None
    if not fired_indices:
        hint = f"its tokens are {sentence.format_tokens()}"
        return case.make_failure(f"{case.name} does not apply to this example", hint)
    return _check_chunking(case, sentence)


def _check_bunsetsu_case(
    case: ExampleCase, sentence: _ParsedSentence, values: Int32Array
) -> Diagnostic | None:
    """Return the failure, if any, of a class's or attribute's `case`. `values` is by batch index."""
    for index in case.marked_indices:
        if bool(values[sentence.batch_bunsetsu_indices[index]]) == case.is_counter:
            verb = "holds" if case.is_counter else "does not hold"
            hint = f"its tokens are {sentence.format_tokens(index)}"
            return case.make_failure(f"{case.name} {verb} for {case.bunsetsu_texts[index]}", hint)
    return None


def _check_parsed_arc(case: ExampleCase, sentence: _ParsedSentence) -> Diagnostic | None:
    """Return a failure if `sentence` lacks the arc or the label that `case` states."""
    dependent, expected_head = case.marked_indices
    texts = case.bunsetsu_texts
    batch_index = sentence.batch_bunsetsu_indices[dependent]
    actual_head = sentence.trees.heads[batch_index]
    label = LABELS[sentence.trees.labels[batch_index]]
    hint = f"{case.name} fires, but does not decide it; `kakari explain` shows what does"
    if actual_head != expected_head:
        message = f"{texts[dependent]} attaches to {texts[actual_head]}, not to {texts[expected_head]}"
        return case.make_parse_mismatch(message, hint)
    if case.allowed_labels and label not in case.allowed_labels:
        message = f"this arc has the label {label}, not {' or '.join(case.allowed_labels)}"
        return case.make_parse_mismatch(message, hint)
    return None


def _format_unfired_cause(false_conditions: list[Expression]) -> str:
    """Return why a rule did not fire, given its `false_conditions`."""
    if not false_conditions:
        return "`per` is 0"
    subject = " and ".join(f"`{format_node(condition)}`" for condition in false_conditions)
    return f"{subject} {'is' if len(false_conditions) == 1 else 'are'} false"


def _compute_spans(bunsetsu_texts: Iterable[str]) -> list[tuple[int, int]]:
    """Return the character ranges of `bunsetsu_texts`, ignoring whitespace, which is in no token."""
    lengths = (len("".join(text.split())) for text in bunsetsu_texts)
    return list(pairwise(accumulate(lengths, initial=0)))
