"""Plain Python implementations of the attributes that the random expressions of test_expressions.py use."""


def compute_grade(bunsetsu):
    tokens = list(bunsetsu.tokens)
    while tokens and tokens[-1].pos == "X":
        tokens.pop()
    if bunsetsu is not bunsetsu.sentence[-1] and any(token.lemma == "d" for token in bunsetsu.tokens):
        return 2
    if tokens and tokens[-1].pos == "V":
        return 3
    return 1 if any(token.pos == "N" for token in bunsetsu.tokens) else None


def is_within_phrase(token, later=False):
    tokens = token.sentence
    for first in range(token.index + (not later)):
        for last in range(token.index, len(tokens)):
            start = "".join(token.surface for token in tokens[first:last])
            if {start + tokens[last].surface, start + tokens[last].lemma} & {"ab", "cd", "bcad"}:
                return True
    return False


def get_neighbor(item, step):
    return item.sentence[item.index + step] if 0 <= item.index + step < len(item.sentence) else None


def get_head(bunsetsu, env):
    return (
        bunsetsu.sentence[bunsetsu.head] if bunsetsu.index > env["horizon"] and bunsetsu.head >= 0 else None
    )


def list_ancestors(bunsetsu, env):
    return [above, *list_ancestors(above, env)] if bunsetsu and (above := get_head(bunsetsu, env)) else []


def list_nearer_heads(env):
    """Return the candidate heads of the dependent that precede the head."""
    next_bunsetsu = get_neighbor(env["dep"], 1)
    return [
        bunsetsu
        for bunsetsu in [next_bunsetsu, *list_ancestors(next_bunsetsu, env)]
        if bunsetsu.index < env["head"].index
    ]


def compute_lcs_length(first, second):
    row = [0] * (len(second) + 1)
    for first_item in first:
        above = list(row)
        for index, second_item in enumerate(second):
            row[index + 1] = (
                above[index] + 1 if first_item == second_item else max(row[index], above[index + 1])
            )
    return row[-1]


SEQUENCE_ATTRIBUTES = {
    "boolean": {"first": lambda item, _: item.index == 0, "last": lambda item, _: item is item.sentence[-1]},
    "neighbor": {
        "prev": lambda item, _: get_neighbor(item, -1),
        "next": lambda item, _: get_neighbor(item, 1),
    },
    "range": {
        "before": lambda item, _: item.sentence[: item.index],
        "after": lambda item, _: item.sentence[item.index + 1 :],
    },
}
# By the type of the value, then of the receiver.
ATTRIBUTES = {
    "boolean": {
        "token": {
            **SEQUENCE_ATTRIBUTES["boolean"],
            "is([N|s2])": lambda token, _: token.pos == "N" or token.sub == "s2",
            "is([!V])": lambda token, _: token.pos != "V",
            "is([])": lambda token, _: True,
            "trailing": lambda token, _: token.pos == "X",
            "within(phrases)": lambda token, _: is_within_phrase(token),
            "continues(phrases)": lambda token, _: is_within_phrase(token, later=True),
        },
        "bunsetsu": {
            **SEQUENCE_ATTRIBUTES["boolean"],
            "has([R])": lambda bunsetsu, _: any(token.pos == "R" for token in bunsetsu.tokens),
            "has([R]?)": lambda bunsetsu, _: True,
            "starts(![N])": lambda bunsetsu, _: bunsetsu.tokens[0].pos != "N",
            "nominal": lambda bunsetsu, _: any(token.pos == "N" for token in bunsetsu.tokens),
            "within(phrases)": lambda bunsetsu, _: any(map(is_within_phrase, bunsetsu.tokens)),
            "continues(phrases)": lambda bunsetsu, _: is_within_phrase(bunsetsu.tokens[0], later=True),
        },
    },
    "number": {
        "bunsetsu": {
            "position": lambda bunsetsu, _: bunsetsu.index + 1,
            "remaining": lambda bunsetsu, _: len(bunsetsu.sentence) - bunsetsu.index - 1,
        }
    },
    "text": {
        "token": {
            name: lambda token, _, name=name: getattr(token, name) for name in ("surface", "lemma", "note")
        }
    },
    "ordinal": {"bunsetsu": {"grade": lambda bunsetsu, _: compute_grade(bunsetsu)}},
    "token": {
        "token": SEQUENCE_ATTRIBUTES["neighbor"],
        "bunsetsu": {
            "first_token": lambda bunsetsu, _: bunsetsu.tokens[0],
            "last_token": lambda bunsetsu, _: bunsetsu.tokens[-1],
        },
    },
    "bunsetsu": {
        "token": {"bunsetsu": lambda token, _: token.bunsetsu},
        "bunsetsu": SEQUENCE_ATTRIBUTES["neighbor"],
    },
    "token range": {
        "token": SEQUENCE_ATTRIBUTES["range"],
        "bunsetsu": {"tokens": lambda bunsetsu, _: bunsetsu.tokens},
    },
    "bunsetsu range": {"bunsetsu": SEQUENCE_ATTRIBUTES["range"]},
}
TREE_ATTRIBUTES = {
    "bunsetsu": {"head": get_head},
    "bunsetsu range": {
        "children": lambda bunsetsu, env: [
            child for child in bunsetsu.sentence if get_head(child, env) is bunsetsu
        ],
        "ancestors": list_ancestors,
    },
}
PAIR_ATTRIBUTES = {
    "between": lambda env: env["dep"].sentence[env["dep"].index + 1 : env["head"].index],
    "nearer": list_nearer_heads,
    "farther": lambda env: list_ancestors(env["head"], env),
}
DEFAULT_VALUES = {"boolean": False, "number": 0, "token range": [], "bunsetsu range": []}
