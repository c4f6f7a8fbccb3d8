"""A toy tagset of Latin letters, and sentences as plain objects for brute-force reference code."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.driver import compile_grammar
from kakari.dsl.parser.entry_points import parse_expression
from kakari.runtime.data.batch import UNANNOTATED, Batch, DependencyTrees, SentenceOrigin, Vocabulary
from kakari.runtime.structures.string_table import pack_strings

TAGSET = """
tagset toy
  columns pos sub lemma note
  values pos = N V R X
  values sub = s1 s2
text marks
  parenthesis "(" ")"
  parenthesis "<" ">"
  quotation "{" "}"
token trailing = [X]
"""


@dataclass(eq=False)
class Token:
    surface: str
    pos: str = "N"
    sub: str | None = None
    lemma: str | None = None
    note: str | None = None

    def __post_init__(self):
        self.lemma = self.lemma or self.surface

    @property
    def word(self):
        return f"{self.surface}\t{self.pos},{self.sub or '*'},{self.lemma},{self.note or '*'}"


@dataclass(eq=False)
class Bunsetsu:
    tokens: list
    head: int = UNANNOTATED
    label: int = 0
    sentence: list = field(default=None, repr=False)
    index: int = 0


WORDS = [
    ("a", "N", "s1", None, "k:one;j:two"),
    ("b", "N", "s2", "a", "k:two"),
    ("ab", "V", None, "c", "j:one"),
    ("c", "V", "s1", None, None),
    ("bca", "R", None, "b", "k:one k:two"),
    ("d", "R", "s2", None, None),
    ("x", "X", None, None, None),
]


def link_toy_sentence(sentence):
    """Set the `sentence`, `index` and `bunsetsu` references in `sentence`, a list of bunsetsu."""
    tokens = [token for bunsetsu in sentence for token in bunsetsu.tokens]
    for index, bunsetsu in enumerate(sentence):
        bunsetsu.sentence = sentence
        bunsetsu.index = index
        for token in bunsetsu.tokens:
            token.bunsetsu = bunsetsu
    for index, token in enumerate(tokens):
        token.sentence = tokens
        token.index = index
    return sentence


def make_random_sentence(rng, bunsetsu_count=None, max_token_count=3):
    """Return a sentence of random WORDS with a random projective tree."""
    bunsetsu_count = bunsetsu_count or rng.randint(1, 7)
    sentence = [
        Bunsetsu([Token(*rng.choice(WORDS)) for _ in range(rng.randint(1, max_token_count))])
        for _ in range(bunsetsu_count)
    ]
    sentence[-1].head = -1
    for dependent in reversed(range(bunsetsu_count - 1)):
        sentence[dependent].head = rng.choice(
            list_candidate_heads([bunsetsu.head for bunsetsu in sentence], dependent)
        )
        sentence[dependent].label = rng.randrange(4)
    return link_toy_sentence(sentence)


def make_toy_sentence(text):
    """Parse a `text` such as `a b / c:V`. Slashes separate bunsetsu, and the default tag is N."""
    parts = (part.split() for part in text.split("/"))
    return link_toy_sentence([Bunsetsu([Token(*word.split(":")) for word in part]) for part in parts])


def list_candidate_heads(heads, dependent):
    """Return the candidate heads of `dependent`: the next bunsetsu and its ancestors by `heads`."""
    candidate_heads = [dependent + 1]
    while heads[candidate_heads[-1]] >= 0:
        candidate_heads.append(heads[candidate_heads[-1]])
    return candidate_heads


def list_tokens(sentence):
    return [token for bunsetsu in sentence for token in bunsetsu.tokens]


def compute_offsets(lengths):
    return np.cumsum([0, *lengths], dtype=np.int32)


def build_toy_batch(sentences, chunked=True, vocabulary=None):
    """Return `sentences` as a Batch; with their bunsetsu and trees if `chunked`."""
    tokens = [token for sentence in sentences for token in list_tokens(sentence)]
    text, bounds = pack_strings(token.surface for token in tokens)
    token_offsets = compute_offsets(len(list_tokens(sentence)) for sentence in sentences)
    vocabulary = vocabulary or Vocabulary("toy")
    lines = np.arange(1, len(sentences) + 1, dtype=np.int32)
    words = vocabulary.words.add_strings(token.word for token in tokens)
    origin = SentenceOrigin("toy", lines, lines * 0)
    batch = Batch(
        text, bounds[token_offsets], token_offsets, bounds[:-1], bounds[1:], words, vocabulary, origin
    )
    if chunked:
        all_bunsetsu = [bunsetsu for sentence in sentences for bunsetsu in sentence]
        first_tokens = compute_offsets(len(bunsetsu.tokens) for bunsetsu in all_bunsetsu)
        heads = np.array([bunsetsu.head for bunsetsu in all_bunsetsu], np.int32)
        labels = np.array([bunsetsu.label for bunsetsu in all_bunsetsu], np.int32)
        batch.trees = DependencyTrees(
            compute_offsets(map(len, sentences)), first_tokens[:-1], first_tokens[1:], heads, labels
        )
    return batch


def compile_toy_grammar(rules, files=None, tagset=TAGSET):
    """Compile `tagset` followed by `rules`. `files` has the texts of further files, by name."""
    files = {"grammar.kkr": tagset + rules, **(files or {})}
    return compile_grammar("grammar.kkr", {name: text.encode() for name, text in files.items()})


def make_probe_request(grammar, scope, expressions):
    """Return a request for the values of the source texts `expressions` in `scope` of `grammar`."""
    nodes = []
    for expression in expressions:
        grammar.lowerer.reset_budget()
        nodes.append(grammar.lowerer.lower_value(parse_expression(expression), scope).node)
    grammar.raise_errors()
    return ProgramRequest(scope.level, nodes)


def split_column_by_tree(batch, column):
    """Return the bunsetsu `column` of the parsed `batch`, as one list for each tree."""
    bounds = batch.trees.offsets.tolist()
    values = np.asarray(getattr(batch.trees, column)).tolist()
    return [values[start:end] for start, end in pairwise(bounds)]
