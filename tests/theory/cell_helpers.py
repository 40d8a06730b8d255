"""Compare the prediction for a cell with that cell's own replicates."""

import numpy as np
from support import build_first_cell

from raysweep.execution.prediction_cache import prepare_theory_input
from raysweep.execution.tasks import run_theory
from raysweep.simulation.batch import simulate_batch
from raysweep.theory.prediction import NoTheory

SPARSE_SIGNAL = "signal.values=[0,2] signal.weights=[0.75,0.25] noise.scale=0.5"


def predict_cell(overrides):
    theory_input = prepare_theory_input(build_first_cell(overrides.split()))
    return theory_input if isinstance(theory_input, NoTheory) else run_theory(theory_input)


def simulate_cell(overrides, replicate_count):
    cell = build_first_cell(overrides.split())
    population = cell.model.create_population()
    (replicates,), _ = simulate_batch(population, [cell], range(replicate_count))
    assert len(replicates.indices) == replicate_count and not replicates.causes
    return replicates


def assert_cell_matches_theory(overrides, replicate_count=60):
    """Assert that each mean is within 3.5 standard errors, plus 1.5% of finite-size bias."""
    prediction = predict_cell(overrides)
    replicates = simulate_cell(f"{overrides} controls=false", replicate_count)
    names = prediction.values.keys() & replicates.values.keys()
    assert len(names) >= 4
    for name in names:
        values, expected = replicates.values[name], prediction.values[name]
        tolerance = 3.5 * values.std(axis=0, ddof=1) / np.sqrt(len(values)) + 0.015 * expected
        assert np.all(np.abs(values.mean(axis=0) - expected) <= tolerance + 1e-9), name
