"""Writing test cases into typed suites."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kakari.regression.case_insertion import insert_sentence
from kakari.runtime.errors import KakariError
from kakari.suites.annotation_syntax import (
    Annotation,
    make_annotation,
)
from kakari.suites.case_files import SuiteCase, read_cases
from kakari.suites.case_writer import insert_cases

YAML_SUITE = """\
sentences:
  - 猫が => 鳴く。
  - known: 犬と =P> 猫が
    note: not yet
    or:
      - 犬と猫 / が
  - 雨だ。
"""


@st.composite
def generate_cases(draw):
    """Draw a test case whose text is dense in metacharacters."""
    fragments = st.sampled_from([*"あ猫a1/／*＊#＃=＝>＞P[]|{}｛｝\\:：'\"-⇒ 　", "known:", "or: ", "suite:"])
    bunsetsu_texts = st.lists(fragments, min_size=1, max_size=4).map("".join).filter(str.strip)
    bunsetsu = draw(st.lists(bunsetsu_texts, min_size=1, max_size=4))
    bunsetsu[0] = bunsetsu[0].lstrip()
    bunsetsu[-1] = bunsetsu[-1].rstrip()
    root = len(bunsetsu) - 1
    heads = [draw(st.none() | st.integers(dependent + 1, root)) for dependent in range(root)]
    labels = [draw(st.sampled_from([None, *"DPIA"])) for _ in heads]
    text, annotation = make_annotation(bunsetsu, heads, labels)
    annotations = (annotation, Annotation(annotation.spans))[: draw(st.integers(0, 2))]
    return SuiteCase(text, 0, annotations, is_known_failure=bool(annotations) and draw(st.booleans()))


@given(generate_cases(), st.sampled_from(["s.txt", "s.yaml"]))
def test_insert_cases_round_trips_any_sentence(case, path):
    (actual,) = read_cases(path, insert_cases(path, "", [case]))
    assert (actual.text, actual.annotations, actual.is_known_failure) == (
        case.text,
        case.annotations,
        case.is_known_failure,
    )


def test_insert_sentence_preserves_other_lines():
    text = (
        "\ufeffsuite: 1\r\n# cats\r\n猫が / よく / 鳴く  # check\r\nor: 猫がよく / 鳴く\r\n犬が => 走る\r\n"
    )
    assert insert_sentence("a.txt", text, ["猫が", "よく", "鳴く"], [2, None, -1]) == (
        "\ufeffsuite: 1\r\n# cats\r\n# check\r\n猫が =>[鳴く] / よく / 鳴く\r\nor: 猫がよく / 鳴く\r\n"
        "犬が => 走る\r\n"
    )


def test_insert_sentence_preserves_yaml_note():
    assert insert_sentence("a.yaml", YAML_SUITE, ["犬と", "猫が"], [1], ["A"], "replace") == (
        "sentences:\n  - 猫が => 鳴く。\n  - known: 犬と =A> 猫が\n    or:\n      - 犬と猫 / が\n"
        "    note: not yet\n  - 雨だ。\n"
    )


@pytest.mark.parametrize(("path", "text"), [("a.yaml", "sentences: [猫が => 鳴く]"), ("a.knp", "")])
def test_insert_sentence_rejects_uneditable_file(path, text):
    with pytest.raises(KakariError, match=path):
        insert_sentence(path, text, ["犬が", "走る"], [1])
