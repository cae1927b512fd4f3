"""The one-sided sign-flip test of paired differences."""

import math
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

ROUNDING = 1e-9
"""Scores closer than this are equal."""

_MAX_DENOMINATOR = 10_000
_MAX_CONVOLUTION_WORK = 500_000_000
_DRAWS = 99_999
_BLOCK = 12


def sign_flip_p_value(differences: Floats) -> float:
    """The chance of a total at least this high if each difference were as likely to have the other sign.

    Exact when the differences lie on a lattice that is small enough. Otherwise it is a seeded Monte Carlo p-value,
    which is valid too and never below 1e-5.
    """
    changed = differences[np.abs(differences) > ROUNDING]
    steps = _lattice_steps(changed)
    if steps is None or len(steps) * _losses(steps) > _MAX_CONVOLUTION_WORK:
        return _by_sampling(changed)
    return _by_convolution(steps)


def _lattice_steps(differences: Floats) -> list[int] | None:
    """The smallest whole numbers in proportion to the differences, if there are any."""
    denominator = 1
    for value in np.unique(np.abs(differences)).tolist():
        fraction = Fraction(value).limit_denominator(_MAX_DENOMINATOR)
        denominator = math.lcm(denominator, fraction.denominator)
        if abs(value - fraction) > ROUNDING or denominator > _MAX_DENOMINATOR:
            return None
    steps = [round(value * denominator) for value in differences.tolist()]
    divisor = math.gcd(*steps)
    return [step // divisor for step in steps]


def _losses(steps: list[int]) -> int:
    return -sum(step for step in steps if step < 0)


def _by_convolution(steps: list[int]) -> float:
    # The total is at least as high when the sizes that draw a minus sign add up to no more than the real losses.
    chance_of_sum = np.zeros(_losses(steps) + 1)
    chance_of_sum[0] = 1
    for size in map(abs, steps):
        chance_of_sum[size:] += chance_of_sum[:-size].copy()
        chance_of_sum /= 2
    return min(float(chance_of_sum.sum()), 1.0)


def _by_sampling(differences: Floats) -> float:
    generator = np.random.default_rng(0)
    flipped_sums = np.zeros(_DRAWS)
    # One draw from a table of a block's subset sums flips the whole block.
    for start in range(0, len(differences), _BLOCK):
        subset_sums = np.zeros(1)
        for difference in differences[start : start + _BLOCK]:
            subset_sums = np.concatenate((subset_sums, subset_sums + difference))
        flipped_sums += generator.choice(subset_sums, _DRAWS)
    return (1 + int(np.count_nonzero(flipped_sums <= ROUNDING))) / (1 + _DRAWS)
