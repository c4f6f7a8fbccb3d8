"""Corrects a sequence of significance tests for their number, by alpha-investing (Foster and Stine)."""

_INITIAL_WEALTH = 0.05  # bounds the probability of any acceptance if no rule helps
_PAYOUT = 0.1  # bounds the marginal false discovery rate
_MAX_LEVEL = 0.1


class AlphaInvestor:
    """A failed test lowers the significance level of the later ones, and a passed test raises it."""

    def __init__(self) -> None:
        self.test_count = 0
        self.consecutive_failure_count = 0
        self._wealth = _INITIAL_WEALTH

    def test_p_value(self, p_value: float) -> bool:
        """Return whether `p_value` is significant at the current level, and update the level."""
        stake = self._wealth / (self.consecutive_failure_count + 2)
        level = min(stake / (1 + stake), _MAX_LEVEL)
        self.test_count += 1
        if p_value <= level:
            self._wealth += _PAYOUT
            self.consecutive_failure_count = 0
            return True
        self._wealth -= level / (1 - level)
        self.consecutive_failure_count += 1
        return False
