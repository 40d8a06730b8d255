"""Replicates that are computed together have exactly the values that they have alone."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import raysweep
from raysweep.caching import cache_last_call
from raysweep.config.spec import build_spec
from raysweep.model.designs import rotation
from raysweep.model.population import Population
from raysweep.replicates import FAILED, concatenate_replicates
from raysweep.simulation import batch


@pytest.fixture(autouse=True)
def keep_stacks_large(monkeypatch):
    """Compiling a kernel would otherwise shrink the next stack."""
    monkeypatch.setattr(batch, "MAX_STACK_SECONDS", 1e9)


def simulate_cells(command, indices):
    cells = build_spec(["lam=log:0.05:5:7", *command.split()], {}).plan.requested_cells
    return batch.simulate_batch(cells[0].model.create_population(), cells, indices)[0]


def assert_stacks_change_nothing(command):
    """Return the replicates 0 to 19 of each cell."""
    stacked = simulate_cells(command, range(20))
    alone = zip(*(simulate_cells(command, range(i, i + 1)) for i in range(20)), strict=True)
    for actual, chunks in zip(stacked, alone, strict=True):
        np.testing.assert_equal(vars(actual), vars(concatenate_replicates(chunks)))
    return stacked


@pytest.mark.parametrize(
    "command",
    [
        "n=31 p=17 design=functional covariance=uniform_blocks",
        "n=17 p=31 covariance=ar1 signal.placement=random",
        "n=31 p=17 intercept=true penalty=[ridge,elastic_net]",
        "n=17 p=31 intercept=true",
        "n=21 p=9 outputs=3",
        "n=21 p=1 lam=1",
        "n=21 p=9 labels=sign loss=squared",
        "n=21 p=9 controls=false",
        "n=4 p=3 design=iid lam=[0,1e-9,1]",
    ],
)
def test_stacked_replicates_equal_single_ones(command):
    assert not any(replicates.causes for replicates in assert_stacks_change_nothing(command))


def test_errors_in_stack_fail_only_their_replicates(monkeypatch):
    draw_sample = Population.draw_sample

    def draw_faulty_sample(population, index):
        if index == 10:
            raise ValueError("no draw")
        sample = draw_sample(population, index)
        return replace(sample, y=sample.y * 1e200) if index == 13 else sample

    monkeypatch.setattr(Population, "draw_sample", draw_faulty_sample)
    with np.errstate(all="ignore"):
        (replicates,) = assert_stacks_change_nothing("n=31 p=17 penalty=ridge")
    assert replicates.causes[10] == "ValueError: no draw"
    assert replicates.causes[13].startswith("FloatingPointError: estimation_risk is inf")
    assert np.flatnonzero(replicates.status[:, 0] == FAILED).tolist() == [10, 13]


def test_slow_draws_end_batch_soon_after_timeout(monkeypatch):
    clock, draw_sample = [0.0], Population.draw_sample

    def draw_in_one_second(population, index):
        clock[0] += 1
        return draw_sample(population, index)

    monkeypatch.setattr(Population, "draw_sample", draw_in_one_second)
    monkeypatch.setattr(batch, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(batch, "BATCH_TIMEOUT_SECONDS", 12)
    monkeypatch.setattr(batch, "MAX_STACK_SECONDS", 0.1)
    (replicates,) = simulate_cells("n=10 penalty=ridge", range(1000))
    assert len(replicates.indices) == 13


def test_stacked_metrics_match_their_definitions():
    command = "n=31 p=17 covariance=uniform_blocks intercept=true penalty=lasso"
    cell = build_spec(["lam=log:0.05:5:7", *command.split()], {}).plan.requested_cells[0]
    population, (replicates,) = cell.model.create_population(), simulate_cells(command, range(12))
    sample = population.draw_sample(11)
    path = raysweep.fit_path(sample.X, sample.y, cell.lam, intercept=True)
    error, is_selected = path.coef - sample.beta, path.coef != 0
    residuals = sample.y - path.coef @ sample.X.T - path.intercept[:, None]
    expected = {
        "estimation_risk": (error**2).sum(axis=1),
        "prediction_risk": error**2 @ population.sigma.variances + path.intercept**2,
        "max_error": np.abs(error).max(axis=1),
        "train_error": (residuals**2).mean(axis=1),
        "support": is_selected.mean(axis=1),
        "true_discovery_rate": is_selected[:, sample.beta != 0].mean(axis=1),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(replicates.values[name][11], values, rtol=1e-10, err_msg=name)


def test_large_table_twin_computes_each_rotation_once(monkeypatch):
    monkeypatch.setattr(rotation, "MAX_CACHED_BYTES", 0)
    compute_rotation = mock.create_autospec(
        rotation.TableRotations._compute_rotation,
        side_effect=rotation.TableRotations._compute_rotation,
    )
    monkeypatch.setattr(rotation.TableRotations, "_compute_rotation", compute_rotation)
    table = raysweep.Table(np.random.default_rng(5).standard_normal((60, 4)))
    cells = [cell.twin for cell in build_spec([], {"design": table}).plan.requested_cells]
    batch.simulate_batch(cells[0].model.create_population(), cells, range(20))
    assert compute_rotation.call_count == len(set(rotation.get_rotation_indices(np.arange(20))))


def test_threads_keep_their_own_last_call():
    function = mock.Mock(side_effect=lambda x: [x])
    cached = cache_last_call(function)
    first = cached(1)
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(cached, 2).result() == [2]
    assert cached(1) is first and function.call_count == 2
