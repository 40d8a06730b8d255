"""The .fam and .bim files are parsed as PLINK parses them, and must match the .bed file."""

import numpy as np
import pytest
from bed_reader import to_bed

from raysweep.errors import InputError
from raysweep.model.designs.table import Table
from raysweep.model.model import Model
from raysweep.readers.options import ReadOptions
from raysweep.readers.reader import read_matrix

# With 7 samples, the last byte of each variant has one padding entry.
GENOTYPES = np.random.default_rng(0).integers(0, 3, (7, 5)).astype(float)
VARIANT_IDS = [f"rs{j}" for j in range(5)]
EQUIVALENT_EDITS = {
    "trailing blank line": lambda text: text + "\n",
    "many blank lines": lambda text: "\n" + text.replace("\n", "\n \t\n\n"),
    "no final newline": str.strip,
    "CRLF": lambda text: (text + "\n").replace("\n", "\r\n"),
    "spaces": lambda text: text.replace("\t", " "),
    "tabs": lambda text: text.replace(" ", "\t"),
    "aligned": lambda text: " " + text.replace(" ", "\t").replace("\t", "  \t "),
    "comment": lambda text: "# exported from the cohort database\n" + text,
    "extra fields": lambda text: text.replace("\n", " größe\n"),
}


@pytest.fixture
def bed_path(tmp_path):
    to_bed(tmp_path / "g.bed", GENOTYPES, properties={"sid": VARIANT_IDS})
    return tmp_path / "g.bed"


def edit_file(path, edit):
    path.write_bytes(edit(path.read_text()).encode("cp1252"))


@pytest.mark.parametrize("suffix", [".fam", ".bim"])
@pytest.mark.parametrize("edit", EQUIVALENT_EDITS)
def test_bed_ignores_metadata_formatting(bed_path, suffix, edit):
    edit_file(bed_path.with_suffix(suffix), EQUIVALENT_EDITS[edit])
    matrix = read_matrix(bed_path, ReadOptions())
    assert matrix.names == VARIANT_IDS
    assert np.array_equal(matrix.values, GENOTYPES)


def test_bed_individual_major(tmp_path):
    to_bed(tmp_path / "g.bed", GENOTYPES, major="individual")
    assert np.array_equal(read_matrix(tmp_path / "g.bed", ReadOptions()).values, GENOTYPES)


@pytest.mark.parametrize(
    ("suffix", "edit", "message"),
    [
        (".fam", lambda text: text * 2, r"g\.bed: it has 13 bytes.*14 sample.*g\.fam.* 23"),
        (".bim", lambda text: text * 2, r"g\.bed: it has 13 bytes.*10 variant.*g\.bim.* 23"),
        (".fam", lambda text: text + "\n0 iid8\n", r"g\.fam, line 9: 2 field"),
        (".bim", lambda text: text.replace("\t", ","), r"g\.bim, line 1: 1 field"),
        (".fam", lambda text: "\n", r"g\.fam has no records"),
        (".bim", lambda text: "", r"g\.bim has no records"),
    ],
)
def test_bed_error_names_inconsistent_file(bed_path, suffix, edit, message):
    edit_file(bed_path.with_suffix(suffix), edit)
    with pytest.raises(InputError, match=message):
        read_matrix(bed_path, ReadOptions())


def test_table_id_excludes_padding_sample(bed_path, tmp_path):
    """Results stored for the table with a padding sample have another id, so are not reused."""
    edit_file(bed_path.with_suffix(".fam"), EQUIVALENT_EDITS["trailing blank line"])
    np.save(tmp_path / "correct.npy", GENOTYPES)
    np.save(tmp_path / "padded.npy", np.vstack([GENOTYPES, np.full(5, 2)]))
    actual, correct, padded = (
        Model(Table(str(tmp_path / name)), 4, 5).id
        for name in ("g.bed", "correct.npy", "padded.npy")
    )
    assert actual == correct != padded


def test_table_reloads_after_metadata_change(bed_path):
    assert Table(str(bed_path)).column_count == 5
    edit_file(bed_path.with_suffix(".bim"), lambda text: text.replace("rs0", "renamed"))
    assert "'renamed'" in Table(str(bed_path)).get_notes()[0]
