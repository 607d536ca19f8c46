"""Says in plain words who won, and whether the episodes can tell."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from apportion.evaluation.intervals import paired_gain

DOUBLED = -1.0
"""The gain from which on a loss reads better as a multiple than as a percentage."""


class Contender(NamedTuple):
    name: str
    is_rule: bool
    costs: Sequence[float]
    """One for each replication, in the same order for all contenders."""


def baseline_among(contenders: Sequence[Contender]) -> Contender:
    """The best rule or, if no rule was compared, the best of all."""
    rules = [each for each in contenders if each.is_rule]
    return min(rules or contenders, key=lambda each: fmean(each.costs))


def verdict(contenders: Sequence[Contender], metric: str) -> list[str]:
    """A sentence for each policy that is not a rule. With only one kind, the best two meet."""
    baseline = baseline_among(contenders)
    others = [each for each in contenders if each is not baseline]
    if not others:
        return []
    challengers = [each for each in others if each.is_rule != baseline.is_rule]
    if challengers:
        rival = f"the best rule compared, {baseline.name}"
        return [_judge(each, baseline, rival, metric) for each in challengers]
    runner_up = min(others, key=lambda each: fmean(each.costs))
    return [_judge(baseline, runner_up, f"the runner-up, {runner_up.name}", metric)]


def change_in_words(gain: float) -> str:
    if gain <= DOUBLED:
        return f"{1 - gain:,.1f} times as high"
    return f"{abs(gain):.1%} {'lower' if gain > 0 else 'higher'}"


def _judge(one: Contender, other: Contender, rival: str, metric: str) -> str:
    gain = paired_gain(one.costs, other.costs)
    if list(one.costs) == list(other.costs):
        return f"{one.name} ties with {rival}: {metric} is the same."
    change = f"{metric} is {change_in_words(gain.mean)}"
    if gain.interval is None:
        return f"{one.name} against {rival}: {change}, but it takes more episodes to tell."
    low, high = gain.interval
    high = min(high, 1.0)  # the interval is symmetric, but no cost falls below zero
    if low > 0:
        return f"{one.name} beats {rival}: {change} (95% interval {low:.1%} to {high:.1%})."
    if high < 0:
        span = f"{-high:.1%} to {-low:.1%}"
        if gain.mean <= DOUBLED:
            span = f"{1 - high:,.1f} to {1 - low:,.1f}"
        return f"{one.name} loses to {rival}: {change} (95% interval {span})."
    return (
        f"{one.name} cannot be told apart from {rival}: {change}, and the 95% interval runs "
        f"from {high:.1%} lower to {change_in_words(low)}."
    )
