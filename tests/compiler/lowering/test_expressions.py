"""Random expressions against a reference implementation of docs/language.md.

The generator gives each expression as text, and as a function that evaluates it in an environment.
"""

import operator
import random
import re

import numpy as np
import pytest

from kakari.runtime.data.batch import LABELS
from tests.compiler.lowering.reference_attributes import (
    ATTRIBUTES,
    DEFAULT_VALUES,
    PAIR_ATTRIBUTES,
    TREE_ATTRIBUTES,
    compute_lcs_length,
    get_head,
    list_nearer_heads,
)
from tests.toy import (
    build_toy_batch,
    compile_toy_grammar,
    list_candidate_heads,
    list_tokens,
    make_probe_request,
    make_random_sentence,
    make_toy_sentence,
)

FILES = {
    "one.tsv": "word\tkind\tsize\na\tc\t3\nc\tb\t-2\nb\t\t0\na\tc\t3\n",
    "two.tsv": "word\tpos\tsize\na\tN\t4\nc\tV\t5\na\tV\t6\n",
}
ONE = {"a": ("c", 3), "c": ("b", -2), "b": (None, 0)}
TWO = {("a", "N"): 4, ("c", "V"): 5, ("a", "V"): 6}
DECLARATIONS = """
table one from "one.tsv"
table two from "two.tsv"
set some = a d
set more = some ab
set phrases = ab cd bcad
scale grade = low < mid < high
class nominal sets grade = low
  match [N]
class verbal sets grade = high
  match [V] $
class inner sets grade = mid
  when not last and has(d)
attribute lemmas = each(tokens: if not is([X]) then lemma)
define same(p, q) = p.last_token.pos = q.last_token.pos
"""
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def make_constant_evaluator(value):
    return lambda _: value


class ExpressionGenerator:
    """Each `generate_` method returns the text of a random expression and a function that evaluates it."""

    def __init__(self, rng):
        self.rng = rng
        self.attributes = {}  # by the type of the value, then of the receiver
        self.declarations = ""

    def declare_attributes(self, count):
        """Declare `count` attributes, which later expressions may refer to."""
        for index in range(count):
            receiver = self.rng.choice(["token", "bunsetsu"])
            kind = self.rng.choice(["boolean", "number", "text", "token", "bunsetsu"])
            text, evaluate = self.generate_expression(kind, 2, {"self": receiver})
            self.declarations += f"{'token' if receiver == 'token' else 'attribute'} n{index} = {text}\n"
            receiver_attributes = self.attributes.setdefault(kind, {}).setdefault(receiver, {})
            receiver_attributes[f"n{index}"] = lambda item, _, evaluate=evaluate: evaluate({"self": item})

    def generate_expression(self, kind, depth, variables):
        if depth <= 0 or self.rng.random() < 0.25:
            return self.generate_leaf(kind, depth, variables)
        if self.rng.random() < 0.15:
            return self.generate_conditional(kind, depth - 1, variables)
        if kind in ("token", "bunsetsu"):
            return self.generate_reduction(self.rng.choice(["first", "last"]), kind, depth - 1, variables)
        return getattr(self, f"generate_{kind}")(depth - 1, variables)

    def generate_leaf(self, kind, depth, variables):
        rng = self.rng
        named = [name for name in variables if variables[name] == kind]
        if named and rng.random() < (0.7 if depth <= 0 else 0.2):
            name = rng.choice(named + named[-1:])
            return name, lambda env: env[name]
        receiver = rng.choice(list(ATTRIBUTES[kind]))
        members = ATTRIBUTES[kind][receiver] | self.attributes.get(kind, {}).get(receiver, {})
        if receiver == "bunsetsu" and "dep" in variables:
            members = members | TREE_ATTRIBUTES.get(kind, {})
        name = rng.choice(list(members))
        text, base = self.generate_expression(receiver, depth - 1, variables)
        return (
            f"{text}.{name}",
            lambda env: members[name](item, env) if (item := base(env)) else DEFAULT_VALUES.get(kind),
        )

    def generate_conditional(self, kind, depth, variables):
        condition_text, condition = self.generate_expression("boolean", depth, variables)
        true_text, if_true = self.generate_expression(kind, depth, variables)
        false_text, if_false = self.generate_expression(kind, depth, variables)
        return self.rng.choice(
            [
                (
                    f"(if {condition_text} then {true_text} else {false_text})",
                    lambda env: if_true(env) if condition(env) else if_false(env),
                ),
                (
                    f"(if {condition_text} then {true_text})",
                    lambda env: if_true(env) if condition(env) else DEFAULT_VALUES.get(kind),
                ),
                (f"either({true_text}, {false_text})", lambda env: if_true(env) or if_false(env)),
            ]
        )

    def generate_range(self, kind, depth, variables):
        draw = self.rng.random()
        if kind == "bunsetsu" and "dep" in variables and draw < 0.4:
            return self.rng.choice(list(PAIR_ATTRIBUTES.items()))
        if draw < 0.8:
            return self.generate_leaf(f"{kind} range", depth, variables)
        first_text, first = self.generate_expression(kind, depth, variables)
        last_text, last = self.generate_expression(kind, depth, variables)

        def list_span(env):
            start = first(env)
            end = last(env)
            return start.sentence[start.index : end.index + 1] if start and end else []

        return f"span({first_text}, {last_text})", list_span

    def generate_reduction(self, function, kind, depth, variables):
        if len(variables) > 4:
            return self.generate_leaf(kind if function in ("first", "last") else "boolean", 0, variables)
        name = f"v{len(variables)}"
        text, members = self.generate_range(kind, depth, variables)
        body_kind = "number" if function in ("sum", "max", "min") else "boolean"
        body, value = self.generate_expression(body_kind, depth, {**variables, name: kind})

        def evaluate(env):
            pairs = [(member, value({**env, name: member})) for member in members(env)]
            values = [result for _, result in pairs]
            passing = [member for member, result in pairs if result] or [None]
            return {
                "any": any(values),
                "all": all(values),
                "count": sum(map(bool, values)),
                "sum": sum(values),
                "max": max(values, default=0),
                "min": min(values, default=0),
                "first": passing[0],
                "last": passing[-1],
            }[function]

        return f"{function}({name} in {text}: {body})", evaluate

    def generate_boolean(self, depth, variables):
        rng = self.rng
        shape = self.rng.randrange(12)
        if shape < 3:
            return self.generate_reduction(
                rng.choice(["any", "all"]), self.choose_row_kind(), depth, variables
            )
        if shape < 6:
            kinds = [rng.choice(["boolean"] * 4 + ["number", "text", "token"]) for _ in range(2)]
            left_text, left = self.generate_expression(kinds[0], depth, variables)
            right_text, right = self.generate_expression(kinds[1], depth, variables)
            options = [
                (f"({left_text} and {right_text})", lambda env: bool(left(env) and right(env))),
                (f"({left_text} or {right_text})", lambda env: bool(left(env) or right(env))),
                (f"(not {left_text})", lambda env: not left(env)),
                (f"({left_text} and true)", lambda env: bool(left(env))),
            ]
            return rng.choice(options)
        kind = rng.choice(["number", "number", "text", "text", "ordinal", "token", "bunsetsu"])
        left_text, left = self.generate_expression(kind, depth, variables)
        right_text, right = self.generate_expression(kind, depth, variables)
        comparison = rng.choice(list(COMPARISONS))

        def is_ordered(first, second):
            return None not in (first, second) and COMPARISONS[comparison](first, second)

        def is_equal(env):
            return left(env) is not None and left(env) == right(env)

        options = [
            (f"{left_text} = {right_text}", is_equal),
            (f"{left_text} != {right_text}", lambda env: not is_equal(env)),
            (f"{left_text} = none", lambda env: not left(env)),
        ]
        if kind in ("number", "ordinal"):
            options += [
                (f"{left_text} {comparison} {right_text}", lambda env: is_ordered(left(env), right(env)))
            ] * 2
        if kind in ("token", "bunsetsu"):
            text, members = self.generate_range(kind, depth, variables)
            options.append(
                (
                    f"{left_text} {comparison} {right_text}",
                    lambda env: is_ordered(*(value and value.index for value in (left(env), right(env)))),
                )
            )
            options.append((f"{left_text} in {text}", lambda env: left(env) in members(env)))
        if kind == "number":
            options.append(
                (f"{left_text} in (0, 2..3, 6..)", lambda env: left(env) in (0, 2, 3) or left(env) >= 6)
            )
        elif kind == "ordinal":
            options.append((f"{left_text} {comparison} mid", lambda env: is_ordered(left(env), 2)))
            options.append((f"{left_text} not in (low, high)", lambda env: left(env) not in (1, 3)))
        elif kind == "text":
            text, receiver = self.generate_expression("bunsetsu", depth, variables)
            options += [
                (f"{left_text} in more", lambda env: left(env) in ("a", "d", "ab")),
                (
                    f"{left_text} not in {text}.lemmas",
                    lambda env: left(env) not in self.list_lemmas(receiver(env)),
                ),
                (f"{left_text} != c", lambda env: left(env) != "c"),
                (
                    f'{left_text} ~ "^(a|b)*$"',
                    lambda env: bool(left(env) and re.search("^(a|b)*$", left(env))),
                ),
                (f"one({left_text})", lambda env: left(env) in ONE),
                (f"{left_text} in {text}.lemmas", lambda env: left(env) in self.list_lemmas(receiver(env))),
            ]
        elif kind == "bunsetsu":
            options.append(
                (
                    f"same({left_text}, {right_text})",
                    lambda env: bool(
                        left(env) and right(env) and left(env).tokens[-1].pos == right(env).tokens[-1].pos
                    ),
                )
            )
            if "dep" in variables:
                options.append(
                    (
                        f"{left_text}.label in (D, I)",
                        lambda env: bool(
                            left(env) and get_head(left(env), env) and LABELS[left(env).label] in "DI"
                        ),
                    )
                )
        text, evaluate = rng.choice(options)
        return f"({text})", evaluate

    def choose_row_kind(self):
        return self.rng.choice(["token", "bunsetsu"])

    @staticmethod
    def list_lemmas(bunsetsu):
        return [token.lemma for token in bunsetsu.tokens if token.pos != "X"] if bunsetsu else []

    def generate_number(self, depth, variables):
        rng = self.rng
        shape = self.rng.randrange(10)
        if shape < 3:
            return self.generate_reduction(
                rng.choice(["count", "sum", "max", "min"]), self.choose_row_kind(), depth, variables
            )
        if shape < 4:
            left_text, left = self.generate_expression("bunsetsu", depth, variables)
            right_text, right = self.generate_expression("bunsetsu", depth, variables)
            options = [
                (
                    f"shares({left_text}.lemmas, {right_text}.lemmas)",
                    lambda env: sum(
                        value in self.list_lemmas(right(env)) for value in self.list_lemmas(left(env))
                    ),
                ),
                (
                    f"aligned({left_text}.lemmas, {right_text}.lemmas)",
                    lambda env: compute_lcs_length(self.list_lemmas(left(env)), self.list_lemmas(right(env))),
                ),
            ]
        elif shape < 5:
            left_text, left = self.generate_expression("text", depth, variables)
            right_text, right = self.generate_expression("token", depth, variables)
            options = [
                (f"length({left_text})", lambda env: len(left(env) or "")),
                (f"one({left_text}).size", lambda env: ONE.get(left(env), (None, 0))[1]),
                (
                    f"two({left_text}, {right_text}.pos).size",
                    lambda env: TWO.get((left(env), right(env) and right(env).pos), 0),
                ),
            ]
        elif shape < 6 and "dep" in variables:
            options = [
                ("distance", lambda env: env["head"].index - env["dep"].index),
                ("rank", lambda env: len(list_nearer_heads(env)) + 1),
            ]
        else:
            left_text, left = self.generate_expression(rng.choice(["number", "boolean"]), depth, variables)
            right_text, right = self.generate_expression("number", depth, variables)
            if rng.random() < 0.4:
                constant = rng.randint(-2, 3)
                right_text = f"({constant})"
                right = make_constant_evaluator(constant)
            if rng.random() < 0.5:
                (left_text, left), (right_text, right) = (right_text, right), (left_text, left)
            options = [
                (f"({left_text} + {right_text})", lambda env: left(env) + right(env)),
                (f"({left_text} - {right_text})", lambda env: left(env) - right(env)),
                (f"({left_text} * {right_text})", lambda env: left(env) * right(env)),
                (f"min({left_text}, {right_text})", lambda env: min(left(env), right(env))),
                (f"max({left_text}, {right_text})", lambda env: max(left(env), right(env))),
                (f"abs({left_text})", lambda env: abs(left(env))),
                (f"(-{left_text})", lambda env: -left(env)),
                (
                    f"bucket({left_text}, 0, 1..2, 4..)",
                    lambda env: {0: 1, 1: 2, 2: 2}.get(value := left(env), 3 * (value >= 4)),
                ),
            ]
        return rng.choice(options)

    def generate_text(self, depth, variables):
        operand_text, operand = self.generate_expression("text", depth, variables)

        def extract_part(env):
            match = re.search("k:([^ ;]*)", operand(env) or "")
            return match and match[1]

        cell = f"one({operand_text}).kind", lambda env: ONE.get(operand(env), (None, 0))[0]
        if re.search(r"one\(|\bn\d", operand_text):  # only the text of a token has substrings
            return cell
        return self.rng.choice(
            [
                (f"prefix({operand_text}, 2)", lambda env: operand(env) and operand(env)[:2]),
                (f"suffix({operand_text}, 1)", lambda env: operand(env) and operand(env)[-1:]),
                (f'part({operand_text}, "k:", " ;")', lambda env: extract_part(env) or None),
                cell,
            ]
        )

    def generate_ordinal(self, depth, variables):
        return self.generate_leaf("ordinal", depth, variables)


def make_random_cases(seed, variables):
    """Return a random generator, a grammar, and cases (type, text, evaluator) over `variables`."""
    rng = random.Random(seed)
    generator = ExpressionGenerator(rng)
    generator.declare_attributes(8)
    kinds = ["boolean", "boolean", "number", "text", "ordinal"]
    cases = []
    for _ in range(80):
        kind = rng.choice(kinds)
        cases.append((kind, *generator.generate_expression(kind, rng.randint(1, 4), variables)))
    grammar = compile_toy_grammar(DECLARATIONS + generator.declarations, FILES)
    grammar.lowerer.lexicon.validates = False  # as in a stored parser, whose loops may nest deeper
    return rng, grammar, cases


def assert_values_match(engine, cases, rows, environments):
    for (kind, text, evaluate), row in zip(cases, rows.tolist(), strict=True):
        actual = [engine.context.string_table[value] if kind == "text" else value for value in row]
        assert actual == [evaluate(env) or ("" if kind == "text" else 0) for env in environments], text


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("level", ["token", "bunsetsu"])
def test_lower_expression_matches_reference_on_tokens_and_bunsetsu(level, seed):
    rng, grammar, cases = make_random_cases(seed, {"self": level})
    scope = getattr(grammar.lowerer, f"make_{level}_scope")()
    engine = grammar.build_engine({"p": make_probe_request(grammar, scope, [text for _, text, _ in cases])})
    sentences = [make_random_sentence(rng, rng.randint(1, 5)) for _ in range(10)]
    receivers = [
        item for sentence in sentences for item in (list_tokens(sentence) if level == "token" else sentence)
    ]
    assert_values_match(
        engine,
        cases,
        engine.evaluate_program(build_toy_batch(sentences), "p"),
        [{"self": item} for item in receivers],
    )


@pytest.mark.parametrize("seed", range(8))
def test_lower_expression_matches_reference_on_pairs(seed):
    rng, grammar, cases = make_random_cases(seed, {"dep": "bunsetsu", "head": "bunsetsu"})
    engine = grammar.build_engine(
        {"p": make_probe_request(grammar, grammar.lowerer.make_pair_scope(), [text for _, text, _ in cases])}
    )
    sentences = [make_random_sentence(rng, rng.randint(1, 6)) for _ in range(10)]
    whole_tree = seed % 4 == 3
    all_bunsetsu = [bunsetsu for sentence in sentences for bunsetsu in sentence]
    environments = [
        {"dep": dep, "head": sentence[head_index], "horizon": -1 if whole_tree else dep.index}
        for sentence in sentences
        for dep in sentence[:-1]
        for head_index in list_candidate_heads([bunsetsu.head for bunsetsu in sentence], dep.index)
    ]
    pair_indices = (
        np.array([all_bunsetsu.index(env[side]) for env in environments], np.int32)
        for side in ("dep", "head")
    )
    assert_values_match(
        engine,
        cases,
        engine.evaluate_pairs(build_toy_batch(sentences), "p", *pair_indices, whole_tree),
        environments,
    )


def test_lower_comparison_reads_bare_list_after_in_as_attribute():
    grammar = compile_toy_grammar(DECLARATIONS, FILES)
    request = make_probe_request(
        grammar, grammar.lowerer.make_bunsetsu_scope(), ["next.first_token.lemma in lemmas"]
    )
    actual = grammar.build_engine({"p": request}).evaluate_program(
        build_toy_batch([make_toy_sentence("a b / b / lemmas")]), "p"
    )
    assert actual.tolist() == [[1, 0, 0]]
