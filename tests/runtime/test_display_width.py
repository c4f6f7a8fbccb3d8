import pytest

from kakari.runtime.display_width import measure_display_width


@pytest.mark.parametrize(("text", "expected"), [("", 0), ("ab", 2), ("猫ｶ", 3), ("か\u3099", 2)])
def test_measure_display_width_counts_terminal_columns(text, expected):
    assert measure_display_width(text) == expected
