"""A toy grammar with every kind of rule, and treebanks for it."""

import random

from kakari.evaluation.gold_corpus import GoldCorpus
from tests.toy import build_toy_batch, make_random_sentence

RULES = """
scale level = low < high
class verbal sets level = high
  match [V]
class marked sets level = low
  match d
chunk before_noun
  split 2 / [N]
chunk after_a
  join 3 a /
chunk before_x
  join / x
attach near
  avoid 0.3 per distance
attach to_verb
  prefer 1 when head.verbal and not dep.verbal
attach by_level
  avoid 1.5 when dep.level > head.level
attach busy
  prefer 0.7 when dep.has(b) and any(head.children: it.has(c))
attach follows
  prefer 0.4 when to_verb and head.last
attach no_x
  forbid when dep.has(x) and head.has(x) and not head.last
attach to_last
  require when dep.is(d) and head.last
attach apposed
  label A when dep.is(c) and head.is(c)
coordinate alike
  score 0.9 when dep.has(a) and head.has(a)
"""


def make_gold_corpus(sentences):
    return GoldCorpus(build_toy_batch(sentences), ["toy"] * len(sentences))


def make_random_sentences(count, seed=0):
    rng = random.Random(seed)
    return [make_random_sentence(rng) for _ in range(count)]


def assign_heads(sentence, heads, labels=""):
    """Set `heads` and `labels` on all bunsetsu but the last; a missing label is D."""
    for index, (bunsetsu, head) in enumerate(zip(sentence, [*heads, -1], strict=True)):
        bunsetsu.head = head
        bunsetsu.label = "DPIA".index(labels[index : index + 1] or "D")
    return sentence
