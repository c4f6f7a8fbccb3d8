"""Finds the smallest weight with which a rule for one pair would give a dependent another head.

A difference of scores is not enough: a weight also decides which candidates a later pass rescores, and which
hypotheses the beam keeps. The search therefore parses again, with a weight that is patched into the bytecode.
"""

from collections.abc import Mapping

import numpy as np

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.driver import Grammar
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering.rules import MAX_WEIGHT
from kakari.explanation.results import RequestedArc, WeightThreshold
from kakari.probes.sentence_probes import ProbedSentence
from kakari.runtime.data.batch import LABELS, SCORE_SCALE
from kakari.runtime.vm.bytecode import (
    AUX_IMMEDIATE_COLUMN,
    IMMEDIATE_COLUMN,
    OPCODE_COLUMN,
    PAIR_LEVEL,
    InputRegister,
    Opcode,
)
from kakari.runtime.vm.compiled_parser import get_pass_program_name

_MAX_SCALED_WEIGHT = MAX_WEIGHT * SCORE_SCALE
# Each parameter is the immediate of a FILL instruction, whose auxiliary immediate is the parameter's id.
_DEPENDENT_ROW, _HEAD_ROW, _FIRST_LABEL_WEIGHT = range(1, 4)
_UNSET = -1  # the row of no bunsetsu


def lower_trial_weight_pass(grammar: Grammar) -> dict[str, ProgramRequest]:
    """Return the first scoring pass of `grammar` with the parameters of a WeightSearch, which are unset."""
    graph = grammar.graph

    def make_parameter(parameter_id: int) -> Node:
        return graph.make_node(Opcode.FILL, PAIR_LEVEL, immediate=_UNSET, aux_immediate=parameter_id)

    is_selected_pair = graph.make_and(
        graph.apply_op(Opcode.EQUAL, graph.make_input(register), make_parameter(parameter_id))
        for register, parameter_id in (
            (InputRegister.DEPENDENT, _DEPENDENT_ROW),
            (InputRegister.HEAD, _HEAD_ROW),
        )
    )
    program_name = get_pass_program_name(0)
    results = list(grammar.lower_batch_programs()[program_name].results)
    for label in range(len(LABELS)):
        parameter = make_parameter(_FIRST_LABEL_WEIGHT + label)
        weight = graph.apply_op(Opcode.SELECT_OR_ZERO, is_selected_pair, parameter)
        results[1 + label] = graph.apply_op(
            Opcode.ADD, results[1 + label], weight
        )  # after the forbidden mask
    return {program_name: ProgramRequest(PAIR_LEVEL, results, is_eager=True)}


class WeightSearch:
    """Searches weights for `sentence`, whose engine has the program of `lower_trial_weight_pass`.

    It modifies the bytecode of that engine during each call, so it is not thread-safe.
    """

    def __init__(self, sentence: ProbedSentence) -> None:
        self._sentence = sentence
        self._instructions = sentence.engine.compiled_parser.bytecode.instructions
        self._parameter_indices = np.flatnonzero(
            (self._instructions[:, OPCODE_COLUMN] == Opcode.FILL)
            & (self._instructions[:, AUX_IMMEDIATE_COLUMN] > 0)
        )
        self._parameter_ids = self._instructions[self._parameter_indices, AUX_IMMEDIATE_COLUMN]

    def _is_selected_with(self, arc: RequestedArc, weight: int) -> bool:
        """Return whether the parse has `arc` if a rule adds `weight` to that arc alone."""
        label_weights = [weight if arc.label in (None, label) else 0 for label in LABELS]
        parameters = np.array([arc.dependent + 1, arc.head + 1, *label_weights])
        self._instructions[self._parameter_indices, IMMEDIATE_COLUMN] = parameters[self._parameter_ids - 1]
        try:
            trees = self._sentence.engine.parse(self._sentence.batch).trees
        finally:
            self._instructions[self._parameter_indices, IMMEDIATE_COLUMN] = _UNSET
        label = LABELS[trees.labels[arc.dependent]]
        return int(trees.heads[arc.dependent]) == arc.head and arc.label in (None, label)

    def find_min_weight(
        self, arc: RequestedArc, estimate: int, max_weight: int = _MAX_SCALED_WEIGHT
    ) -> int | None:
        """Return the smallest weight that selects `arc`, or None if `max_weight` does not.

        The parse must not have `arc` already. `estimate` only determines where the search starts.
        """
        if max_weight < 1 or not self._is_selected_with(arc, max_weight):
            return None
        insufficient = 0
        sufficient = max_weight
        # An estimate from scores is often exact or, if the arc loses a tie, too small by 1.
        guesses = iter((estimate, estimate - 1, estimate + 1, 2 * estimate + SCORE_SCALE))
        while sufficient - insufficient > 1:
            midpoint = (insufficient + sufficient) // 2
            weight = next((guess for guess in guesses if insufficient < guess < sufficient), midpoint)
            if self._is_selected_with(arc, weight):
                sufficient = weight
            else:
                insufficient = weight
        return sufficient

    def find_threshold(self, dependent: int, score_deficits: Mapping[int, int]) -> WeightThreshold | None:
        """Return the other head of `dependent` that needs the smallest weight, or None if no weight suffices.

        `score_deficits` has, for each candidate head, how much less it scores than the selected one.
        """
        other_heads = set(range(dependent + 1, len(self._sentence.bunsetsu_texts)))
        other_heads.discard(int(self._sentence.trees.heads[dependent]))
        threshold = None
        for head in sorted(other_heads, key=lambda head: score_deficits.get(head, _MAX_SCALED_WEIGHT)):
            weight = self.find_min_weight(
                RequestedArc(dependent, head, None),
                estimate=score_deficits.get(head, SCORE_SCALE),
                max_weight=threshold.weight - 1 if threshold else _MAX_SCALED_WEIGHT,
            )
            if weight is not None:
                threshold = WeightThreshold(head, weight)
        return threshold
