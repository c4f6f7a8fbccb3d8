"""Kakari, a compiler for Japanese dependency grammars.

import kakari

for sentence in kakari.load().parse("猫が魚を食べた。"):
    for bunsetsu in sentence.bunsetsu:
        print(bunsetsu, bunsetsu.head)
"""

import importlib
from typing import TYPE_CHECKING, Any

from kakari.runtime.errors import KakariError

if TYPE_CHECKING:
    from kakari.api import Parser, load
    from kakari.explanation.explainer import explain
    from kakari.explanation.results import Explanation
    from kakari.suggestion.entry_points import suggest, suggest_for
    from kakari.views import Bunsetsu, Coordination, Sentence, Span, Token, Tree

__all__ = [
    "Bunsetsu",
    "Coordination",
    "Explanation",
    "KakariError",
    "Parser",
    "Sentence",
    "Span",
    "Token",
    "Tree",
    "explain",
    "load",
    "suggest",
    "suggest_for",
]
_MODULE_BY_NAME = {
    "Parser": "kakari.api",
    "load": "kakari.api",
    "explain": "kakari.explanation.explainer",
    "Explanation": "kakari.explanation.results",
    "suggest": "kakari.suggestion.entry_points",
    "suggest_for": "kakari.suggestion.entry_points",
}


def __getattr__(name: str) -> Any:
    """Import on first use, since numba takes a second and the command line's --help does without."""
    if name not in __all__:
        raise AttributeError(f"module 'kakari' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_BY_NAME.get(name, "kakari.views")), name)
