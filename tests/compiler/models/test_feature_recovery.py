"""A model keeps the features that an edit only spells differently."""

import re

import numpy as np
import pytest

from tests.compiler.models.test_reference_grammar import (
    MODELS,
    RULES,
    compile_text,
    compute_scores,
    model_files,  # noqa: F401
)


def find_changed_tasks(files, pattern, replacement):
    """Return the tasks whose scores change if `pattern` is replaced, and the warnings about the models."""
    expected = compute_scores(compile_text(RULES + MODELS, files))
    grammar = compile_text(re.sub(pattern, replacement, RULES + MODELS), files)
    scores = compute_scores(grammar)
    warnings = [warning.message for warning in grammar.warnings if "trained with" in warning.message]
    return [task for task in scores if not np.array_equal(scores[task], expected[task])], warnings


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r"\b(tag|strength|verbal|is_near|is_listed|outer)\b", r"\1_renamed"),
        (r"dep\.tag \* head\.last", "head.last * (dep.tag)"),
    ],
)
def test_respelled_feature_changes_no_score(model_files, pattern, replacement):  # noqa: F811
    assert find_changed_tasks(model_files, pattern, replacement) == ([], [])


def test_deleted_feature_is_unknown(model_files):  # noqa: F811
    assert find_changed_tasks(model_files, r"dep\.initial, ", "") == (["attach", "stream"], [])


def test_renaming_a_name_that_only_features_read_is_reported(model_files):  # noqa: F811
    tasks, warnings = find_changed_tasks(model_files, "initial", "renamed")
    assert tasks == ["attach", "stream"]
    assert len(warnings) == 2
    assert all("`dep.initial`" in warning for warning in warnings)
