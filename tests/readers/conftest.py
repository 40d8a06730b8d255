import numpy as np
import pandas as pd
import pytest

from raysweep.readers.options import ReadOptions
from raysweep.readers.standardised import read_standardised_table


@pytest.fixture
def cohort():
    """An id, two numeric and two text predictors, a numeric outcome and a two-class outcome."""
    rng, row_count = np.random.default_rng(0), 40
    return pd.DataFrame(
        {
            "id": [f"P{i:03}" for i in range(row_count)],
            "age": rng.integers(20, 80, row_count),
            "sex": rng.choice(["female", "male"], row_count),
            "glucose": rng.normal(5, 1, row_count).round(2),
            "site": rng.choice(["Oslo", "Bergen", "New York"], row_count),
            "bmi": rng.normal(25, 4, row_count).round(1),
            "status": rng.choice(["healthy", "ill"], row_count),
        }
    )


@pytest.fixture
def save(tmp_path):
    """Write a DataFrame or a string to a new file, and return its path."""
    paths = []

    def save_table(table, suffix=".csv", index=False, **arguments):
        paths.append(path := tmp_path / f"table{len(paths)}{suffix}")
        if isinstance(table, str):
            path.write_text(table)
        else:
            writer = {".xlsx": table.to_excel, ".parquet": table.to_parquet}.get(suffix)
            (writer or table.to_csv)(path, index=index, **arguments)
        return path

    return save_table


@pytest.fixture
def read():
    def read_table(path, **options):
        return read_standardised_table(path, ReadOptions(config_key="design.table", **options))

    return read_table
