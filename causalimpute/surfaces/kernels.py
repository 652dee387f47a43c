"""The loops that switch features on and off, with every coefficient integrated out.

They work on a table: the features' posterior precision, bordered by its linear term, and swept
(Goodnight 1979) on the features that are on. Every Bayes factor can be read from it.
"""

import math

import numpy as np

from causalimpute.arrays import Array
from causalimpute.families.elementary import loop

_HOPELESS = -12.0  # log odds, against the feature in place, below which a rival is passed over


@loop
def sweep(table: Array, on: Array, j: int) -> Array:
    """Switch feature `j`, in place. Only the lower triangle is kept."""
    size = len(table)
    pivot, line = table[j, j], np.empty(size)
    for k in range(size):
        line[k] = table[max(j, k), min(j, k)]
    for i in range(size):
        row, share = table[i], line[i] / pivot
        for k in range(i + 1):
            row[k] -= share * line[k]
    for k in range(size):
        table[max(j, k), min(j, k)] = line[k] / abs(pivot)
    table[j, j] = -1 / pivot
    on[j] = not on[j]
    return table


@loop
def flip(table: Array, on: Array, variance: Array, prior: Array, order: Array, u: Array) -> Array:
    """Propose to switch each feature in turn. Gives each one's log odds of being on."""
    odds = np.empty(len(on))
    for j in order:
        pivot, score = table[j, j], table[-1, j]
        precision = -1 / pivot if on[j] else pivot
        fit = score * score / abs(pivot)
        odds[j] = prior[j] + (fit - math.log(max(precision * variance[j], 1.0))) / 2
        if precision > 0 and math.log(u[j]) < (-odds[j] if on[j] else odds[j]):
            sweep(table, on, j)
    return odds


@loop
def swap(
    table: Array, on: Array, variance: Array, slab: Array, prior: Array, chosen: Array, u: Array
) -> Array:
    """Draw each chosen feature's replacement from itself and all that are off.

    Near twins, such as steps at neighbouring knots, would rarely change places by flips. The two
    also trade their multiples of the `slab` variance, so that a large coefficient can pass between
    them. Gives how many times each feature was expected to be drawn.
    """
    totals, expected = np.empty(len(on)), np.zeros(len(on))
    for j in chosen:
        spread, mean, multiple = -table[j, j], table[-1, j], variance[j] / slab[j]
        own = prior[j] + (mean * mean / spread + math.log(spread / variance[j])) / 2
        total = 0.0
        for k in range(len(on)):
            if k == j:
                total += 1.0
            elif not on[k]:
                link, taken = table[max(j, k), min(j, k)], multiple * slab[k]
                precision = table[k, k] + link * link / spread + 1 / taken - 1 / variance[k]
                score = table[-1, k] + link * mean / spread
                gain = prior[k] + score * score / precision / 2 - own
                if gain > _HOPELESS and precision > 0:
                    total += math.exp(min(gain, 600.0)) / math.sqrt(precision * taken)
            totals[k] = total
        for k in range(len(on)):
            expected[k] += (totals[k] - (totals[k - 1] if k else 0.0)) / total
        rival = 0
        while totals[rival] < u[j] * total:
            rival += 1
        if rival != j and not on[rival]:
            sweep(table, on, j)
            for k, traded in (j, variance[rival] / slab[rival]), (rival, multiple):
                table[k, k] += 1 / (traded * slab[k]) - 1 / variance[k]
                variance[k] = traded * slab[k]
            sweep(table, on, rival)
    return expected
