import itertools

import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from stgraph.data.quality.runs import find_longest_runs, find_runs

MASKS = arrays(bool, array_shapes(min_dims=2, max_dims=2, min_side=0, max_side=12))


def list_runs(mask):
    runs = []
    for column_index, column in enumerate(mask.T):
        start = 0
        for value, group in itertools.groupby(column):
            stop = start + len(list(group))
            if value:
                runs.append((column_index, start, stop))
            start = stop
    return runs


@given(MASKS)
def test_find_runs_matches_reference(mask):
    assert list(zip(*find_runs(mask))) == list_runs(mask)


def test_find_longest_runs_returns_earliest_of_equal_runs():
    mask = np.array([[0, 1, 1, 0, 1, 1], [0, 0, 0, 0, 0, 0], [1, 0, 0, 1, 1, 1]], bool).T
    lengths, starts = find_longest_runs(mask)
    assert lengths.tolist() == [2, 0, 3]
    assert starts.tolist() == [1, 0, 3]
