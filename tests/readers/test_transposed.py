"""Files with one variable per row equal their transpose, and are rejected without `transpose`."""

import numpy as np
import pandas as pd
import pytest

from raysweep.errors import InputError
from raysweep.hashing.version import use_id_version

VALUES = np.random.default_rng(0).integers(0, 3, (4, 12))
FRAME = pd.DataFrame(VALUES, [f"GSM{i}" for i in range(4)]).add_prefix("v")
GEO_TABLE = FRAME.T.to_csv(sep="\t", index_label="ID_REF", quoting=2)
GEO_MATRIX = (
    '!Series_title\t"A "study" of 4 samples"\n\n!Sample_channel_count\t"1"\t"1"\t"1"\t"1"\n'
    + '!Sample_characteristics_ch1\t"age: 3"\t"age: 4"\t"age: 5"\t"age: 6"\n' * 300
    + f"!series_matrix_table_begin\n{GEO_TABLE}!series_matrix_table_end\n"
)
TRAW = "CHR\tSNP\t(C)M\tPOS\tCOUNTED\tALT\tf_s0\tf_s1\tf_s2\tf_s3\n" + "".join(
    "\t".join(map(str, ["1X"[j > 8], f"v{j}", 0, 100 * j, "A", "G", *column])) + "\n"
    for j, column in enumerate(VALUES.T)
)


@pytest.mark.parametrize("content", [GEO_MATRIX, GEO_TABLE, TRAW], ids=["GEO", "table", "traw"])
def test_transpose_known_formats(save, read, content):
    path, expected = save(content, ".txt"), read(save(FRAME))
    table = read(path, transpose=True)
    assert (table.digest, table.column_names) == (expected.digest, expected.column_names)
    with pytest.raises(InputError, match=r"design\.table\.transpose=true"):
        read(path)


def test_transpose_not_required_for_stored_study(save, read):
    path = save(GEO_TABLE)
    with use_id_version(1):
        assert read(path).values.shape == (12, 4)
    with pytest.raises(InputError, match="transpose"):
        read(path)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_transpose_text_rows(cohort, save, read, suffix):
    path = save(cohort.set_index("id").T, suffix, index=True)
    table = read(path, transpose=True, target="status")
    expected = read(save(cohort), target="status")
    assert (table.digest, table.row_names) == (expected.digest, expected.row_names)


def test_transpose_annotation_columns(save, read):
    annotations = pd.DataFrame({"gene": 1000 + np.arange(12), "symbol": "A", "length": 7})
    path = save(annotations.join(FRAME.T.reset_index(drop=True)))
    table = read(path, transpose=True, drop=["length", "1003"])
    assert table.digest == read(save(FRAME), drop="v3").digest


@pytest.mark.parametrize(
    ("content", "outcomes", "suffix"),
    [
        (GEO_MATRIX, "sample,class\nGSM3,tumour\nGSM0,normal\nGSM1,tumour\n", ".csv"),
        (TRAW, "f s3 0 0 1 2\nf s0 0 0 1 1\nf s1 0 0 1 2\nf s2 0 0 1 -9\n", ".fam"),
    ],
    ids=["GEO", "traw"],
)
def test_transpose_target_matched_by_header(save, read, content, outcomes, suffix):
    table = read(save(content), transpose=True, target_path=save(outcomes, suffix))
    assert table.target.tolist() == [-1, 1, 1]
