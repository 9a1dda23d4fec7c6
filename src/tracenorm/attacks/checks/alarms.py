"""When a count is too high for chance."""

from math import exp, lgamma, log

FALSE_ALARM_RATE = 0.001
"""The most that each alarm may sound on a sound model and attack."""


def is_alarming(count: int, trials: int, sound_rate: float) -> bool:
    """Whether a sound model, which gives such a case at `sound_rate`, would hardly ever give as many."""

    def probability(cases: int) -> float:
        ways = lgamma(trials + 1) - lgamma(cases + 1) - lgamma(trials - cases + 1)
        return exp(ways + cases * log(sound_rate) + (trials - cases) * log(1 - sound_rate))

    return 1 - sum(map(probability, range(count))) <= FALSE_ALARM_RATE
