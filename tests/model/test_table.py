"""The table design and its twin."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.preprocessing import scale

from raysweep.errors import InputError
from raysweep.model.designs.rotation import rotate_table
from raysweep.model.designs.table import Table, read_table
from raysweep.model.model import Model
from raysweep.model.sigma import EmpiricalSigma

SHAPES = [(200, 7), (12, 10), (12, 11), (12, 12), (9, 40), (2, 3)]


def make_skewed_values(N, p):
    rng = np.random.default_rng(1)
    return rng.exponential(size=(N, p)) * rng.uniform(1, 9, p) + rng.standard_normal((N, 1))


@pytest.fixture
def table_factory(tmp_path):
    def build_table(values, name="t.npy"):
        np.save(tmp_path / name, values)
        return Table(str(tmp_path / name), replace=True)

    return build_table


def test_table_standardisation_and_notes(tmp_path):
    values = make_skewed_values(20, 3)
    frame = pd.DataFrame(values, columns=list("abc")).assign(same=0.1, empty=np.nan)
    frame.insert(0, "sample", [f"s{i}" for i in range(20)])
    frame.insert(2, "first", 5)
    frame.loc[3, "same"] = np.nan
    frame.to_csv(tmp_path / "t.csv", index=False)
    design = Table(str(tmp_path / "t.csv"), missing="mean")
    assert design.column_count == 3
    np.testing.assert_allclose(
        Model(design, 5, 3).create_population().get_table(0)[0], scale(values), atol=1e-13
    )
    (note,) = design.get_notes()
    assert "20 rows of 3 columns" in note and "ids: 'sample'" in note and "Filled 21" in note
    assert "constant: 'first', 'same', 'empty'" in note


@pytest.mark.parametrize(("factor", "offset"), [(1e300, 0), (1e-300, 0), (1, 2.0**45)])
def test_table_invariant_to_units(table_factory, factor, offset):
    values = np.round(make_skewed_values(50, 3))
    actual = (
        Model(table_factory(values * factor + offset), 5, 3).create_population().get_table(0)[0]
    )
    np.testing.assert_allclose(actual, scale(values), atol=1e-12)


def test_table_column_count(table_factory):
    values = make_skewed_values(20, 5)
    design = table_factory(values)
    np.testing.assert_allclose(
        Model(design, 5, 2).create_population().get_table(0)[0], scale(values[:, :2])
    )
    with pytest.raises(InputError, match=r"p = 6.*5 usable"):
        Model(design, 5, 6)


def test_table_invalid_options(table_factory):
    with pytest.raises(InputError, match=r"design\.table\.path=FILE"):
        read_table()
    path = table_factory(make_skewed_values(5, 2)).path
    for key, value in {"missing": "zero", "decimal": "x", "skip": -1, "columns": ()}.items():
        with pytest.raises(InputError, match=key):
            Table(path, **{key: value})
    with pytest.raises(InputError, match="varies"):
        table_factory(np.ones((5, 2)), "constant.npy")


@pytest.mark.parametrize(("N", "p"), SHAPES)
def test_table_twin_exact_moments(table_factory, N, p):
    model = Model(table_factory(make_skewed_values(N, p)), 5, p)
    population, twin = model.create_population(), model.twin.create_population()
    T, G = population.get_table(0)[0], twin.get_table(0)[0]
    assert G.shape == T.shape and G.flags.c_contiguous
    np.testing.assert_allclose(G.mean(axis=0), 0, atol=1e-12)
    for rows in (T, G):
        np.testing.assert_allclose(rows.T @ rows / N, twin.sigma.matrix, atol=1e-12)
    assert isinstance(population.sigma, EmpiricalSigma) == (p > N)
    assert np.array_equal(population.beta, twin.beta)
    assert model.twin.twin == model.twin != model and model.twin.id != model.id


@pytest.mark.parametrize("p", [3, 12])
def test_rotate_table_uniform_distribution(p):
    """A coordinate of a uniform unit vector in d dimensions is a shifted Beta((d−1)/2, (d−1)/2)."""
    N, rng = 8, np.random.default_rng(0)
    T = scale(make_skewed_values(N, p))
    draws = np.array([rotate_table(T, rng) for _ in range(1000)])
    distribution = stats.beta(
        (N - 2) / 2, (N - 2) / 2, loc=-np.sqrt(N - 1), scale=2 * np.sqrt(N - 1)
    )
    for entries in (draws[:, 0, 0], draws[:, -1, -1]):
        assert stats.kstest(entries, distribution.cdf).pvalue > 1e-3


@pytest.mark.parametrize("N", [20, 300])
def test_table_preserves_duplicate_and_collinear_columns(table_factory, N):
    values = np.round(make_skewed_values(N, 37))
    values[:, [17, 36]] = values[:, [0]]
    values[:, 35] = 2 - values[:, 1]
    values[:, 5] = values[:, 3] + values[:, 4]
    model = Model(table_factory(values), 10, 37)
    for rows in (
        model.create_population().get_table(0)[0],
        model.twin.create_population().get_table(0)[0],
    ):
        assert np.array_equal(rows[:, [17, 36]], rows[:, [0, 0]])
        assert np.array_equal(rows[:, 35], -rows[:, 1])
        assert np.linalg.matrix_rank(rows) == min(N - 1, 33)


def test_table_twin_shares_row_indices(table_factory):
    model = Model(table_factory(make_skewed_values(10, 4)), 2000, 4)

    def find_row_indices(population, replicate):
        X, (T, _) = population.draw_sample(replicate).X, population.get_table(replicate)
        return (X[:, None] == T).all(axis=2).nonzero()[1]

    indices = [
        [find_row_indices(population, replicate) for replicate in (0, 5)]
        for population in (model.create_population(), model.twin.create_population())
    ]
    assert all(map(np.array_equal, *indices))
    first, second = indices[0]
    assert len(first) == 2000 and stats.chisquare(np.bincount(first)).pvalue > 1e-3
    assert (first == second).mean() < 0.2


def test_table_twin_determined_by_seed(table_factory):
    values = make_skewed_values(30, 4)
    a, b, c = (
        Model(table_factory(values, f"{i}.npy"), 5, 4, seed=seed)
        .twin.create_population()
        .get_table(0)[0]
        for i, seed in enumerate((0, 0, 1))
    )
    assert a is not b and np.array_equal(a, b) and not np.allclose(a, c)


def test_table_describes_itself_to_theory(table_factory):
    model = Model(table_factory(make_skewed_values(30, 3)), 20, 3)
    for side, is_gaussian in (model, False), (model.twin, True):
        description = side.create_population().get_asymptotic_model()
        assert (description.is_gaussian, description.n) == (is_gaussian, 20)
        assert description.X.shape == (30, 3) and description.signals.shape == (3, 1)


def test_table_id_depends_only_on_values(table_factory, tmp_path):
    values = make_skewed_values(20, 3)
    design = table_factory(values)
    pd.DataFrame(values).assign(extra=values[:, 0]).to_csv(tmp_path / "t.csv")
    equal_design = Table(str(tmp_path / "t.csv"), drop=("extra",), replace=True)
    assert Model(equal_design, 5, 3).id == Model(design, 5, 3).id
    assert len({equal_design, design}) == 1
    edited = table_factory(values[:-1])
    assert edited != design and Model(edited, 5, 3).id != Model(design, 5, 3).id


@pytest.mark.parametrize(("N", "p"), [(400, 6), (6, 400)])
def test_table_arrays_shared_between_models(table_factory, N, p):
    path = table_factory(make_skewed_values(N, p + 1)).path
    small, large = (Model(Table(path, replace=True), n, p) for n in (5, 10))
    for a, b in ((small, large), (small.twin, large.twin)):
        assert a.create_population().get_table(0)[0] is b.create_population().get_table(0)[0]
        assert a.create_population().sigma is b.create_population().sigma


def test_table_population_pickles_without_file(table_factory, tmp_path):
    model = Model(table_factory(make_skewed_values(2000, 6)), 10, 4)
    assert len(pickle.dumps((model, model.twin))) < 2000
    populations = model.create_population(), model.twin.create_population()
    payload = pickle.dumps(populations)
    (tmp_path / "t.npy").unlink()
    for original, restored in zip(populations, pickle.loads(payload), strict=True):
        restored.arrays.values.flags.writeable = False
        assert np.array_equal(original.draw_sample(3).y, restored.draw_sample(3).y)
        assert restored.draw_sample(3).X.flags.writeable
        assert (
            restored.parameters == original.parameters
            and restored.parameters.twin.id == model.twin.id
        )
