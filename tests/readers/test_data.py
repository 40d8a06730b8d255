"""In-memory data gives the same table as a file, and is not modified."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from raysweep.errors import InputError
from raysweep.readers.options import ReadOptions
from raysweep.readers.standardised import standardise_data


@pytest.mark.parametrize("target", ["bmi", "status"])
def test_standardise_data_equals_file(cohort, save, read, target):
    cohort.loc[4, target] = None
    original, expected = cohort.copy(), read(save(cohort), target=target)
    predictors, series = cohort.drop(columns=target), cohort[target]
    indexed = cohort.set_index("id")
    for data, name, values in [
        (cohort, target, None),
        (cohort.convert_dtypes(), target, None),
        (cohort.astype(object), target, None),
        (cohort.astype({"site": "category", "status": "category"}), target, None),
        (predictors, None, series),
        (predictors, None, series.tolist() if target == "bmi" else series.to_numpy()),
        (cohort, None, series.to_numpy()),
        (indexed, None, indexed[target].sample(frac=1, random_state=0)),
    ]:
        table = standardise_data(data, ReadOptions(target=name), values)
        assert (table.digest, table.row_names) == (expected.digest, expected.row_names)
    pd.testing.assert_frame_equal(cohort, original)


def test_standardise_data_series_aligned_by_index(cohort):
    subset = cohort.sample(30, random_state=0)
    table = standardise_data(subset.drop(columns="bmi"), ReadOptions(), subset.bmi.sort_values())
    assert table.digest == standardise_data(subset, ReadOptions(target="bmi")).digest


def test_standardise_data_array_equals_npy(tmp_path, read):
    values = np.random.default_rng(0).normal(size=(12, 3))
    values[:, 0] = np.arange(12)
    np.save(tmp_path / "t.npy", values)
    table = standardise_data(values, ReadOptions(target=3))
    assert table.digest == read(tmp_path / "t.npy", target=3).digest
    assert table.digest == standardise_data(values.T, ReadOptions(target=3, transpose=True)).digest
    assert np.array_equal(values, np.load(tmp_path / "t.npy")) and values.flags.writeable


def test_standardise_data_masked_entries():
    values = np.ma.masked_equal([[1, 2], [-1, 5], [4, 3], [7, 7]], -1)
    with pytest.raises(InputError, match="row 2, column '1': a value is missing"):
        standardise_data(values, ReadOptions())
    table = standardise_data(values, ReadOptions(), np.ma.masked_equal([0, 9, 1, 1], 9))
    assert (table.row_names, table.target.tolist()) == (["1", "3", "4"], [-1, 1, 1])


@pytest.mark.parametrize(
    ("data", "target", "message"),
    [
        (np.ones(3), None, "2-D array"),
        (np.eye(3, dtype=complex), None, "complex"),
        ([[1, 2], [3]], None, "2-D array"),
        (sparse.eye(3), None, "sparse"),
        (pd.DataFrame(), None, "empty"),
        (np.eye(3), np.eye(3), "the target must be a Series or a 1-D array"),
        (np.eye(3), [1, 2], "has 3 rows but the target has 2"),
    ],
)
def test_standardise_data_invalid(data, target, message):
    with pytest.raises(InputError, match=message):
        standardise_data(data, ReadOptions(), target)
