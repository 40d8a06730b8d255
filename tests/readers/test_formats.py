"""All formats yield the same values, and oversized files are rejected before they are read."""

import os

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed

from raysweep.errors import InputError
from raysweep.readers import binary, plink, source, text
from raysweep.readers.options import ReadOptions
from raysweep.readers.reader import read_array, read_matrix

GENOTYPES = np.random.default_rng(0).integers(0, 3, (30, 7)).astype(float)
NAMES = [f"rs{j}" for j in range(7)]
SUFFIXES = [".csv", ".parquet", ".npy", ".bed"]


def write_table(path, values=GENOTYPES):
    if path.suffix == ".npy":
        np.save(path, np.asfortranarray(values, dtype=">f4"))
    elif path.suffix == ".bed":
        to_bed(path, values, properties={"sid": NAMES})
    else:
        getattr(pd.DataFrame(values, columns=NAMES), f"to_{path.suffix[1:]}")(path)
    return path


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_read_array_upper_case_suffix(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(binary, "BLOCK_ENTRIES", 64)
    monkeypatch.setattr(plink, "BLOCK_ENTRIES", 64)
    write_table(tmp_path / f"g{suffix}")
    for path in list(tmp_path.iterdir()):
        path.rename(path.with_suffix(path.suffix.upper()))
    values = read_array(tmp_path / f"g{suffix.upper()}")
    assert np.array_equal(values, GENOTYPES)
    assert values.dtype == np.float64 and values.flags.c_contiguous


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_read_matrix_columns_and_drop(tmp_path, suffix):
    path = write_table(tmp_path / f"g{suffix}")
    names = list("1234567") if suffix == ".npy" else NAMES
    selected = read_matrix(path, ReadOptions(columns=(names[4], names[1])))
    assert np.array_equal(selected.values, GENOTYPES[:, [4, 1]])
    assert np.array_equal(read_matrix(path, ReadOptions(drop=(names[0],))).values, GENOTYPES[:, 1:])
    with pytest.raises(InputError, match="drop names 'rs77', which is not a column"):
        read_matrix(path, ReadOptions(drop=("rs77",)))


@pytest.mark.parametrize(
    ("suffix", "location"),
    [
        (".csv", "line 5, column 'rs2'"),
        (".parquet", "row 4, column 'rs2'"),
        (".npy", "row 4, column '3'"),
        (".bed", "sample 'iid4', column 'rs2'"),
    ],
)
def test_read_matrix_missing_values(tmp_path, suffix, location):
    values = GENOTYPES.copy()
    values[3, 2] = np.nan
    path = write_table(tmp_path / f"g{suffix}", values)
    with pytest.raises(InputError, match=f"{location}.*missing"):
        read_array(path)
    values[3, 2] = np.nanmean(values[:, 2])
    np.testing.assert_allclose(
        read_matrix(path, ReadOptions(missing="mean")).values, values, rtol=1e-15
    )


def test_parquet_ids_index_and_types(tmp_path):
    frame = pd.DataFrame(
        {
            "who": ["x", "y"],
            "a": [True, False],
            "patientId": [7, 9],
            "b": [2, 3],
            "kind": ["u", "u"],
        }
    )
    for name in (None, "year"):
        frame.set_axis(pd.Index([2.5, 1.5], name=name)).to_parquet(tmp_path / "t.parquet")
        actual = read_matrix(tmp_path / "t.parquet", ReadOptions(drop=("kind",)))
        assert (actual.names, actual.values.tolist()) == (["a", "b"], [[1, 2], [0, 3]])
    with pytest.raises(InputError, match=r"row 1, column 'kind': 'u' is not a number"):
        read_array(tmp_path / "t.parquet")


def test_npy_vector_as_column(tmp_path):
    np.save(tmp_path / "v.npy", np.arange(3))
    assert read_array(tmp_path / "v.npy").tolist() == [[0], [1], [2]]


@pytest.mark.parametrize(
    "values",
    [np.ones((2, 2, 2)), np.ones(2, complex), np.array([{}, {}]), np.ones((0, 3)), np.ones((3, 0))],
)
def test_npy_invalid_array(tmp_path, values):
    np.save(tmp_path / "v.npy", values)
    with pytest.raises(InputError, match=r"v\.npy"):
        read_array(tmp_path / "v.npy")


@pytest.mark.parametrize("suffix", SUFFIXES[1:])
def test_read_array_truncated_file(tmp_path, suffix):
    path = write_table(tmp_path / f"g{suffix}")
    os.truncate(path, path.stat().st_size - 9)
    with pytest.raises(InputError, match="Cannot read"):
        read_array(path)


def test_read_array_invalid_path(tmp_path):
    (tmp_path / "t.xlsx").touch()
    write_table(tmp_path / "g.bed").with_suffix(".bim").unlink()
    causes = {"t.csv": "No such file", "": "not a file", "t.xlsx": "workbook", "g.bed": r"g\.bim"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read_array(tmp_path / name)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_size_limit_counts_selected_columns(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(source, "MAX_ENTRIES", 100)
    path = write_table(tmp_path / f"g{suffix}")
    with pytest.raises(InputError, match="30 × 7 numbers; the limit is 100"):
        read_array(path)
    assert (
        read_matrix(path, ReadOptions(columns=("2" if suffix == ".npy" else "rs1",))).values.size
        == 30
    )


def test_size_limit_before_reading(tmp_path):
    """The files are sparse, so parsing beyond their first lines would raise a different error."""
    np.lib.format.open_memmap(tmp_path / "t.npy", "w+", np.int8, (30_000, 30_000))
    for name, size in {
        "t.bed": 10**9,
        "t.csv": 2 * 10**9,
        "u.csv": 2 * text.MAX_FILE_BYTES,
    }.items():
        (tmp_path / name).write_text("a,b,c\n" + "1,2,3\n" * text.BLOCK_FIELD_COUNT)
        os.truncate(tmp_path / name, size)
    for path in list(tmp_path.iterdir()):
        with pytest.raises(InputError, match="the limit"):
            read_array(path)
        path.unlink()
