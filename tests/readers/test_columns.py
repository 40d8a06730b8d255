"""One-hot encoding, `min_frequency`, and the report of unusable columns."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import OneHotEncoder, scale

from raysweep.errors import InputError
from raysweep.readers import matrix_operations, text
from raysweep.readers.reader import read_array


def test_one_hot_matches_scikit_learn(cohort, save, read, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_FIELD_COUNT", 30)
    table = read(save(cohort), columns=["age", "sex", "site", "glucose"])
    indicators = OneHotEncoder(drop="if_binary").fit_transform(cohort[["sex", "site"]]).toarray()
    expected = scale(np.column_stack([cohort.age, indicators, cohort.glucose]))
    np.testing.assert_allclose(table.values, expected, atol=1e-14)
    assert table.column_names[1:4] == ["sex=male", "site=Bergen", "site=New York"]
    assert "One-hot encoded as 4 column(s): 'sex' ('female', 'male'), 'site'" in table.notes[1]


def test_one_hot_missing_category(cohort, save, read):
    cohort.loc[2, "site"] = None
    with pytest.raises(InputError, match="line 4, column 'site': a value is missing"):
        read(save(cohort))
    values = read(save(cohort), columns=["site"], missing="mean").values
    np.testing.assert_allclose(values[2], [0, 0, 0], atol=1e-14)


def test_none_missing_only_among_numbers(save, read):
    table = read(save("x,drug\n1.5,None\nNone,low\n3,low\n4,None\n"), missing="mean")
    assert table.column_names == ["x", "drug=None"]
    assert "Filled 1 missing value(s) with their column's mean." in table.notes


@pytest.mark.parametrize(
    ("values", "message", "category_count"),
    [
        ([0, 1, 2, "l"], "'l' is not a number", 4),
        ([0, 1, 2, "--"], "'--' is not a number", 4),
        (["5%", "10%", "15%"], "'5%' is not a number", 3),
        (["AA", "Aa", "aa"], "one category or two", 3),
        ([f"word{i}" for i in range(21)], "21 text values", 21),
    ],
)
def test_one_hot_needs_categorical_option(save, read, values, message, category_count):
    path = save(pd.DataFrame({"x": np.arange(4 * len(values)) / 4, "c": values * 4}))
    with pytest.raises(InputError, match=rf"column 'c'.*{message}.*design\.table\.categorical"):
        read(path)
    assert read(path, categorical="c").values.shape[1] == 1 + category_count


def test_categorical_option_integer_codes(save, read):
    table = read(save("x,c\n1.5,10\n2,2\n3,7\n4,2\n"), categorical="c")
    assert table.column_names == ["x", "c=2", "c=7", "c=10"]


def test_read_array_rejects_categories(save):
    with pytest.raises(InputError, match="line 2, column 'x': 'm' is not a number"):
        read_array(save("x,a\nm,1.5\nf,2.5\nm,3.5\n"))


def test_error_lists_all_unusable_columns(cohort, save, read, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_FIELD_COUNT", 30)
    cohort = cohort.astype(object).assign(comment=[f"note {i} of many" for i in range(40)])
    cohort.loc[38, "age"], cohort.loc[3, "glucose"], cohort.loc[5, "bmi"] = "4O", None, "n.d."
    with pytest.raises(InputError, match="4 unusable columns") as error:
        read(save(cohort), target="bmi", drop="sex")
    for expected in "line 40, column 'age'", "line 5, column 'glucose'", "line 7, column 'bmi'":
        assert expected in str(error.value)
    assert "drop=['sex','age','comment','glucose']" in str(error.value)


def test_text_field_limit(cohort, save, read, monkeypatch):
    monkeypatch.setattr(text, "MAX_TEXT_FIELD_COUNT", 100)
    with pytest.raises(InputError, match="over 100 fields that are not numbers"):
        read(save(cohort))


def test_min_frequency_ignores_imputed_values(save, read, monkeypatch):
    monkeypatch.setattr(matrix_operations, "_SORT_BLOCK_ENTRIES", 1)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.binomial(2, np.linspace(0, 1, 21), (50, 21))).add_prefix("rs")
    frame = frame.mask(rng.random(frame.shape) < 0.1)
    expected = (frame.count() - frame.apply(lambda column: column.value_counts().max())) / 50
    table = read(save(frame), missing="mean", min_frequency=0.2)
    assert table.column_names == expected.index[expected >= 0.2].tolist()
    assert table.frequencies.tolist() == expected[expected >= 0.2].tolist()
    with pytest.raises(InputError, match=f"greatest frequency is {expected.max():g}"):
        read(save(frame), missing="mean", min_frequency=0.9)
