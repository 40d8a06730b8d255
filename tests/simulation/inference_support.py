"""The simulation of one cell, for the tests of intervals and risk estimates."""

from raysweep.config.spec import build_spec
from raysweep.replicates import concatenate_replicates
from raysweep.simulation.batch import simulate_batch


def simulate_cell(overrides, count=1, **keys):
    """Return the cell, its population, and the metrics of its first `count` replicates."""
    (cell,) = build_spec(overrides.split(), keys).plan.requested_cells
    population = cell.model.create_population()
    # A longer batch could end at its timeout while kernels are compiled.
    chunks = [simulate_batch(population, [cell], range(i, i + 1))[0][0] for i in range(count)]
    replicates = concatenate_replicates(chunks)
    assert not replicates.causes
    return cell, population, replicates.values
