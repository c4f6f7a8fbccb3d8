"""Evaluates a grammar's `output` declarations on a decoded minibatch."""

import numpy as np

from kakari.runtime.decoding.constrained_decoder import SOLUTION_HEAD, SOLUTION_LABEL
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.vm.arcs import get_arc_heads
from kakari.runtime.vm.bytecode import PAIR_LEVEL, TOKEN_LEVEL
from kakari.runtime.vm.compiled_parser import get_output_program_name
from kakari.runtime.vm.minibatch import Minibatch

WORD_END_OUTPUTS = ("function_token", "conjunct_end")  # these denote the last token of a word


def fill_outputs(
    minibatch: Minibatch, solution: Int32Array, bunsetsu_slice: slice, outputs: dict[str, Int32Array]
) -> None:
    """Write the values for `minibatch` into `outputs`, which maps output names to columns of the batch.

    Args:
        solution: The best tree, with localized heads. Only outputs at the pair level read it.
        bunsetsu_slice: The indices in the batch of the minibatch's bunsetsu.
    """
    parser = minibatch.context.compiled_parser
    arcs = None
    token_indices = None
    for name, column in outputs.items():
        program_name = get_output_program_name(name)
        level = parser.programs[program_name].level
        if level == PAIR_LEVEL:
            if arcs is None:
                arcs = minibatch.pack_arcs(solution[SOLUTION_HEAD], solution[SOLUTION_LABEL])
            dependents = np.arange(1, len(arcs), dtype=np.int32)
            horizons = np.zeros(len(dependents), np.int32)
            values = minibatch.evaluate_pairs(
                program_name, dependents, get_arc_heads(arcs[1:]), horizons, arcs
            )[0]
        else:
            values = minibatch.evaluate_column(program_name)
        if parser.config.outputs[name].kind == "token":
            if token_indices is None:
                token_indices = np.concatenate(([-1], minibatch.token_indices))  # row 0 is `none`
            values = token_indices[values]
        column[minibatch.token_indices if level == TOKEN_LEVEL else bunsetsu_slice] = values


def find_word_ends(word_ids: Int32Array, tokens: Int32Array) -> Int32Array:
    """Move each of `tokens` to the last of the hidden tokens (0 in `word_ids`) that directly follow it."""
    visible_tokens = np.append(np.flatnonzero(word_ids), len(word_ids)).astype(np.int32)
    return np.where(tokens < 0, tokens, visible_tokens[np.searchsorted(visible_tokens, tokens, "right")] - 1)
