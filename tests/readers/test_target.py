"""Targets from a column, a second file or a .fam file, compared with pandas and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from sklearn.preprocessing import scale

from raysweep.errors import InputError
from raysweep.hashing.fingerprint import compute_fingerprint
from raysweep.readers import text

GENOTYPES = np.random.default_rng(0).integers(0, 3, (8, 5)).astype(float)


def test_target_numeric_column(cohort, save, read):
    table = read(save(cohort), target="bmi", columns=["age", "bmi", "glucose"])
    assert (table.target_name, table.has_classes) == ("bmi", False)
    assert table.column_names == ["age", "glucose"]
    assert table.row_names == cohort.id.tolist()
    np.testing.assert_allclose(table.target, scale(cohort.bmi), atol=1e-14)
    np.testing.assert_allclose(table.values, scale(cohort[["age", "glucose"]]), atol=1e-14)


def test_digest_covers_target(cohort, save, read):
    path, columns = save(cohort), ["age", "glucose"]
    digests = [read(path, columns=columns, target=name).digest for name in (None, "bmi", "status")]
    assert digests[0] == compute_fingerprint(cohort[columns].to_numpy(float))
    flipped = read(path, columns=columns, target="status", positive="healthy")
    assert len({*digests, flipped.digest}) == 4


@pytest.mark.parametrize(
    ("values", "positive", "expected", "note"),
    [
        (
            ["no", "yes", "No.", " YES"],
            None,
            [-1, 1, -1, 1],
            "+1 is 'yes' (2 rows), and −1 is 'no'",
        ),
        (["no", "yes", "no", "yes"], "NO", [1, -1, 1, -1], "+1 is 'no'"),
        ([2, 4, 4, 2], None, [-1, 1, 1, -1], "+1 is 4"),
        ([True, False, False, True], False, [-1, 1, 1, -1], "+1 is 0"),
        ([0, 1, 2, 3], [1, 3.0], [-1, 1, -1, 1], "+1 is 1, 3"),
        (["none", "mild", "severe", "none"], ["mild", "severe"], [-1, 1, 1, -1], "−1 is 'none'"),
    ],
)
def test_target_classes(save, read, values, positive, expected, note):
    path = save(pd.DataFrame({"y": values, "x": [1.5, 2, 4, 8]}))
    table = read(path, target="y", positive=positive)
    assert table.has_classes and table.target.tolist() == expected
    assert note in " ".join(table.notes)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (["a", "b", "c", "a"], {}, r"3 categories: 'a', 'b', 'c'.*design\.table\.positive"),
        (["a", "b", "a", "a"], {"positive": "c"}, "positive names 'c'.*values are 'a', 'b'"),
        ([0, 1, 0, 1], {"positive": [0, 1]}, "every value"),
        ([1, 1, None, 1], {}, "only the value 1.*Excluded 1 row"),
        ([0.3, 0.1 + 0.2] * 2, {}, r"only the value 0\.3"),
        ([None] * 4, {}, "No row .* has a target"),
        ([1.5, "2.O", 3, 4], {}, "line 3, column 'y': '2.O' is not a number(?!.*drop)"),
        ([0, 1, "-", 1], {"positive": 1}, "line 4, column 'y': '-' is not a number"),
        ([1.5, np.inf, 3, 4], {}, "line 3, column 'y': the value is infinite"),
        ([0, 1, 0, 1], {"target": "yy"}, "target names 'yy'.*Did you mean 'y'"),
        ([0, 1, 0, 1], {"target": None, "positive": 1}, "positive needs a target"),
    ],
)
def test_target_invalid(save, read, values, options, message):
    with pytest.raises(InputError, match=message):
        read(save(pd.DataFrame({"x": [1.5, 2, 4, 8], "y": values})), **{"target": "y", **options})


@pytest.mark.parametrize("target", ["bmi", "status"])
def test_target_missing_rows_excluded_first(cohort, save, read, monkeypatch, target):
    monkeypatch.setattr(text, "BLOCK_FIELD_COUNT", 30)
    cohort = cohort.drop(columns="id")
    cohort.loc[[0, 7], target] = None
    cohort.loc[0, ["glucose", "site"]] = None, "Atlantis"
    table, expected = (read(save(frame), target=target) for frame in (cohort, cohort.dropna()))
    assert table.digest == expected.digest
    assert table.row_names[:7] == ["2", "3", "4", "5", "6", "7", "9"]
    assert "Excluded 2 row(s) with a missing target." in table.notes
    cohort.loc[9, "glucose"] = None
    with pytest.raises(InputError, match="line 11, column 'glucose'"):
        read(save(cohort), target=target)


@pytest.mark.parametrize("target", ["bmi", "status"])
def test_target_digest_independent_of_format(cohort, save, read, target):
    content = cohort.to_csv(index=False, sep=";", decimal=",")
    paths = [
        save(cohort),
        save(cohort, index=True, sep="\t"),
        save(cohort, ".parquet"),
        save(cohort, ".xlsx", startrow=2, startcol=1),
        save(content.upper()),
        save("Cohort 2024;;;;;;\n" + content.replace("\n", "\n;;;;;;\n\n")),
    ]
    assert len({read(path, target=target).digest for path in paths}) == 1


@pytest.mark.parametrize("target", ["bmi", "status"])
@pytest.mark.parametrize(
    ("table_id", "target_id"), [("id", "ID"), ("id", "who"), ("mrn", "mrn"), ("", "id")]
)
def test_target_path_matched_by_id(cohort, save, read, target, table_id, target_id):
    if table_id == "mrn":
        cohort["id"] = 1000 + 7 * np.arange(len(cohort))
    outcomes = pd.concat([cohort.iloc[3:], cohort.iloc[:1].assign(id=9)])[["id", target]]
    target_path = save(outcomes.sample(frac=1, random_state=0).rename(columns={"id": target_id}))
    path = save(cohort.rename(columns={"id": table_id}))
    table = read(path, target=target, target_path=target_path)
    assert table.digest == read(save(cohort.iloc[3:]), target=target).digest
    notes = " ".join(table.notes)
    assert "excluded 3 row(s) whose id it lacks" in notes and "1 of its rows" in notes


@pytest.mark.parametrize("target", ["bmi", "status"])
@pytest.mark.parametrize("arguments", [{}, {"header": False}, {"index": True}])
def test_target_path_matched_by_position(cohort, save, read, target, arguments):
    cohort["id"] = np.arange(1, len(cohort) + 1)  # pandas' index is these ids minus 1.
    table = read(save(cohort), target_path=save(cohort[[target]], **arguments))
    assert table.digest == read(save(cohort), target=target).digest
    assert "by position" in " ".join(table.notes)


@pytest.mark.parametrize(
    ("table", "outcomes", "message"),
    [
        ("x\n1.5\n2.5\n4\n", "y\n1.5\n3\n", "has 3 rows but .* has 2"),
        ("id,x\na,1\nb,2\n", "id,y\nb,1\na,2\nb,3\n", "duplicate id.*'b' in line 2 and line 4"),
        ("id,x\na,1\nb,2\na,3\n", "id,y\nb,1\na,2\n", "duplicate id.*'a' in line 2 and line 4"),
        ("id,x\na,1\nb,2\n", "id,y\nc,1\nd,2\n", "No id of .*'a'.*'c'"),
        (",x\n2,1.5\n0,2\n1,4\n", ",y\n0,1.5\n1,2\n2,3\n", "ids or former row numbers"),
        ("id,x\n1,1.5\n2,2\n3,4\n", ",y\n0,1.5\n2,2\n3,3\n", "ids or former row numbers"),
        ("id,x\na,1\nb,2\n", "id,y,z\na,1,2\nb,2,3\n", "Set target to one of them"),
    ],
)
def test_target_path_unmatchable(save, read, table, outcomes, message):
    with pytest.raises(InputError, match=message):
        read(save(table), target_path=save(outcomes))


@pytest.mark.parametrize(
    "arguments",
    [{"index_label": "id"}, {"index_label": False, "sep": " "}, {"header": False}, {"sep": ";"}],
)
def test_target_text_only_table(cohort, save, read, arguments):
    frame = cohort.set_index("id")[["sex", "status"]]
    target = "status" if arguments.get("header", True) else 3
    table = read(save(frame, index=True, **arguments), target=target)
    assert table.digest == read(save(cohort), columns="sex", target="status").digest


def test_target_path_ignores_shared_group_id(save, read):
    path = save("patient,site_id,x\na,1,1.5\nb,1,2\nc,2,4\n")
    table = read(path, target_path=save("id,site_id,y\nb,1,0\na,1,1\nc,2,0\n"))
    assert table.target.tolist() == [1, -1, -1]


def test_target_path_integer_id_spellings(save, read):
    path, target_path = save("id,x\n007,1\n100000,2\n3,4\n"), save("id,y\n3.0,1\n1e+05,0\n7,1\n")
    assert read(path, target_path=target_path).target.tolist() == [1, -1, 1]


def test_target_path_cache_invalidation(save, read):
    path, target_path = save("x\n1.5\n2.5\n4\n"), save("y\n0\n1\n1\n")
    assert read(path, target_path=target_path).target.tolist() == [-1, 1, 1]
    target_path.write_text("y\n10\n0\n0\n")
    assert read(path, target_path=target_path).target.tolist() == [1, -1, -1]


def write_bed(directory, phenotypes):
    path = directory / "g.bed"
    to_bed(path, GENOTYPES, properties={"pheno": phenotypes.split()})
    return path


@pytest.mark.parametrize(
    ("phenotypes", "rows", "expected"),
    [
        ("1 2 0 -9 NA 2 2 1", [0, 1, 5, 6, 7], [-1, 1, 1, 1, -1]),
        ("0 1.5 -9 2 1 3 -9.0 4", [0, 1, 3, 4, 5, 7], scale([0, 1.5, 2, 1, 3, 4])),
    ],
)
def test_target_fam_phenotype(tmp_path, read, phenotypes, rows, expected):
    table = read(write_bed(tmp_path, phenotypes), target="PHENOTYPE")
    np.testing.assert_allclose(table.target, expected, atol=1e-14)
    np.testing.assert_allclose(table.values, scale(GENOTYPES[rows]), atol=1e-14)
    assert table.row_names == [f"iid{i + 1}" for i in rows]


def test_target_fam_without_cases(tmp_path, read):
    with pytest.raises(InputError, match=r"only the value 1.*PLINK codes as 0"):
        read(write_bed(tmp_path, "0 1 0 1 0 1 0 1"), target="PHENOTYPE")


@pytest.mark.parametrize("header", ["", "FID IID case\n", "#FID IID case\n"])
def test_target_plink_phenotype_file(tmp_path, save, read, header):
    rows = "".join(f"0 iid{8 - i} {y}\n" for i, y in enumerate([1, 1, -9, 0, 0, 0, 1, 0]))
    table = read(write_bed(tmp_path, "-9 " * 8), target_path=save(header + rows, ".phe"))
    assert table.target.tolist() == [-1, 1, -1, -1, -1, 1, 1]


def test_target_plink_raw_file(save, read):
    rows = "".join(f"0 s{i} 0 0 1 {y} {i % 3}\n" for i, y in enumerate([2, -9, 1, 0, 1]))
    table = read(save("FID IID PAT MAT SEX PHENOTYPE rs1_A\n" + rows, ".raw"), target="PHENOTYPE")
    assert (table.row_names, table.target.tolist()) == (["s0", "s2", "s4"], [1, -1, -1])
