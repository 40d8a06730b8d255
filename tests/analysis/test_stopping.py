"""The checkpoints, and the rule that stops a cell at one."""

import numpy as np
from analysis.cases import make_input, make_source

from raysweep.analysis.stopping import is_precise, list_checkpoints
from raysweep.replicates import FAILED


def test_checkpoints_are_geometric_and_independent_of_maximum():
    counts = list_checkpoints(10**6)
    assert counts[-1] == 10**6
    assert len(counts) < 50
    assert all(count % 16 == 0 for count in counts)
    assert (np.diff(np.log(counts)) <= np.log(1.5)).all()
    for max_count in 1, 64, 65, 401, 5000:
        assert list_checkpoints(max_count) == [count for count in counts if count < max_count] + [
            max_count
        ]


def test_is_precise_uses_adjusted_error_at_worst_lam():
    z, noise = np.random.default_rng(0).standard_normal((2, 1600, 2))
    values = 2 + [0.02, 0.2] * (z + noise / 10)
    half_width = 1.96 * values[:, 1].std() / 40 / 2
    assert is_precise(make_input(make_source(values)), 1.05 * half_width)
    assert not is_precise(make_input(make_source(values)), 0.99 * half_width)
    assert is_precise(make_input(make_source(values, z[..., None])), half_width / 8)


def test_is_precise_allows_for_unobserved_events():
    assert not is_precise(make_input(make_source({"recovery": np.ones((64, 1))})), 0.01)
    assert is_precise(make_input(make_source({"recovery": np.ones((400, 1))})), 0.01)


def test_is_precise_excludes_infinite_mean_and_rejects_failures():
    values = 1 + np.random.default_rng(1).standard_normal((400, 2)) * [100, 0.01]
    assert is_precise(
        make_input(make_source(values), is_mean_infinite=np.array([True, False])), 0.01
    )
    assert not is_precise(make_input(make_source(values, status=np.full((400, 2), FAILED))), 10)
