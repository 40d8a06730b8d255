"""Each dialect of delimited text yields the same values as standard CSV, or an InputError."""

import gzip
import itertools

import numpy as np
import pandas as pd
import pytest

from raysweep.errors import InputError
from raysweep.readers import text
from raysweep.readers.options import ReadOptions
from raysweep.readers.reader import read_array, read_matrix

MATRIX = [[1.5, -2.0, 3.25], [4.0, 0.5, -6.0], [7.75, 8.0, 0.125]]
COLUMN = [[1.5], [2.0], [0.25]]
BODY = "1.5,-2,3.25\n4,0.5,-6\n7.75,8,0.125\n"
FLOAT_BODY = "1.5,-2.0,3.25\n4.0,0.5,-6.0\n7.75,8.0,0.125\n"
STANDARD_CSV = "a,b,c\n" + BODY
SEMICOLON_CSV = STANDARD_CSV.replace(",", ";").replace(".", ",")


def prefix_rows(header, *prefixes, body=BODY):
    return header + "\n" + "".join(map(str.__add__, prefixes, body.splitlines(keepends=True)))


MATRIX_VARIANTS = {
    "standard": STANDARD_CSV,
    "no header": BODY,
    "byte-order mark": "\ufeff" + BODY,
    "CRLF": STANDARD_CSV.replace("\n", "\r\n"),
    "CR": STANDARD_CSV.replace("\n", "\r"),
    "no final newline": STANDARD_CSV.strip(),
    "tabs": STANDARD_CSV.replace(",", "\t"),
    "aligned columns": " " + STANDARD_CSV.replace(",", "   ").replace("\n", " \n "),
    "tabs and spaces": BODY.replace(",-", " -").replace(",", "\t"),
    "space after comma": STANDARD_CSV.replace(",", ", "),
    "decimal commas": SEMICOLON_CSV,
    "decimal commas, no header": SEMICOLON_CSV.partition("\n")[2],
    "decimal commas between spaces": SEMICOLON_CSV.replace(";", " "),
    "quoted decimal commas": 'a,b,c\n"1,5",-2,"3,25"\n4,"0,5",-6\n"7,75",8,"0,125"\n',
    "empty rows": "\n" + SEMICOLON_CSV.replace("\n", "\n;;\n\n  \n"),
    "trailing separators": STANDARD_CSV.replace("\n", ",\n"),
    "trailing separators below the header": "a,b,c\n" + BODY.replace("\n", ",\n"),
    "title": "Results, 2024\n\n" + STANDARD_CSV,
    "padded title": "Results;;\n;;\n" + SEMICOLON_CSV,
    "title of three words": "Table 1 results\n\n" + STANDARD_CSV.replace(",", " "),
    "title, no header": "Results\n" + BODY,
    "title with a number": "Samples,3,\n" + STANDARD_CSV,
    "title, then numbered columns": "Results\n0,1,2\n" + FLOAT_BODY,
    "comments": "# Exported: 2024-01-02\n# a,b,c\n" + BODY,
    "group names": "Group,,Other\n" + STANDARD_CSV,
    "Excel's sep directive": "sep=;\n" + SEMICOLON_CSV,
    "minus sign": STANDARD_CSV.replace("-", "−"),
    "R write.csv": prefix_rows('"","a","b","c"', '"1",', '"2",', '"3",'),
    "R write.table": prefix_rows('"a","b","c"', '"1",', '"2",', '"3",').replace(",", " "),
    "R, names that are numbers": prefix_rows('"7","3","9"', '"4",', '"8",', '"6",'),
    "R, unquoted": prefix_rows("a,b,c", "x,", "y,", "z,"),
    "pandas index": prefix_rows(",a,b,c", "5,", "0,", "9,"),
    "pandas index read back": prefix_rows("Unnamed: 0,a,b,c", "0,", "1,", "2,"),
    "pandas, no names": prefix_rows(",0,1,2", "0,", "1,", "2,"),
    "pandas, no names or index": "0,1,2\n" + FLOAT_BODY,
    "integer ids": prefix_rows("sample_id,a,b,c", "101,", "205,", "150,"),
    "ids above years": prefix_rows("id,2019,2020,2021", "101,", "205,", "150,"),
    "ids with separators": prefix_rows("who,a,b,c", '"Doe, J",', '"x;\ny",', "z 1,"),
    "ids, no header": prefix_rows("", "s1,", "s2,", "s3,"),
    "PLINK": prefix_rows(
        "FID,IID,PAT,MAT,SEX,PHENOTYPE,a,b,c", "1,1,0,0,1,.5,", "1,2,0,0,2,-9,", "2,3,0,0,1,2,"
    ).replace(",", " "),
}

COLUMN_VARIANTS = {
    "no header": "1.5\n2\n0.25\n",
    "header of several words": "noise variance\n1.5\n2\n0.25\n",
    "title and header": "Variances\n\nvalue\n1.5\n2\n0.25\n",
    "decimal commas": "value\n1,5\n2\n0,25\n",
    "decimal commas, no header": "1,5\n2\n0,25\n",
    "decimal commas, integer values": "value\n1,50\n2,00\n0,25\n",
    "quoted decimal commas": '"1,5"\n2\n"0,25"\n',
    "name,value": "name,value\nx,1.5\ny,2\nz,0.25\n",
    "name;value": "name;value\nx;1,5\ny;2\nz;0,25\n",
    "name value": "name value\nx 1,5\ny 2,0\nz 0,25\n",
    "names, no header": "x,1.5\ny,2\nz,0.25\n",
    "R vector": '"x"\n"1" 1.5\n"2" 2\n"3" 0.25\n',
    "title, then a pandas Series": "Variances\n,0\n0,1.5\n1,2.0\n2,0.25\n",
    "title, then a column numbered 0": "Variances\n\n0\n1.5\n2.0\n0.25\n",
    "pandas Series": ",0\n0,1.5\n1,2.0\n2,0.25\n",
    "pandas Series, no index": "0\n1.5\n2.0\n0.25\n",
}

LITERAL_CASES = [
    ("x\r\r\n0\r\r\n1\r\r\n", [[0], [1]]),
    ("s0,0\ns1,2\ns2,1\n", [[0], [2], [1]]),
    ("1,2,3\n", [[1, 2, 3]]),
    ("0\n0.5\n0\n", [[0], [0.5], [0]]),
    ("x,y\n1,5\n2,25\n", [[1, 5], [2, 25]]),
    ("name,value\nsample 1,5\nsample 2,7\n", [[5], [7]]),
    ("1,0\n0,1.5\n", [[1, 0], [0, 1.5]]),
    ("Title\n0.5,1.5\n2.5,3.5\n", [[0.5, 1.5], [2.5, 3.5]]),
    ("1.234\n5.678\n", [[1.234], [5.678]]),
    ("a;b\n1,234;2\n3;0,5\n", [[1.234, 2], [3, 0.5]]),
    ("a,b\nTrue,1.5\nFALSE,2\n", [[1, 1.5], [0, 2]]),
    ("id,b\n0.5,1\n1.5,2\n", [[0.5, 1], [1.5, 2]]),
    (",x,total\nx,2,1\ntotal,1,3\n", [[2, 1], [1, 3]]),
]

ERROR_CASES = [
    ("1,5\n2,25\n", "line 1: the comma in '1,5'.*decimal=comma"),
    ("a;b\n1.234;5\n17;6\n", "line 2, column 'a': '1.234' may.*decimal=point"),
    ("a\tb\n1.234\t5\n17\t6\n", "line 2, column 'a': '1.234' may"),
    ('a,b\n"1,234",5\n17,6\n', "line 2, column 'a': '1,234' may"),
    ("a;b\n1,5;2,5\n1.234,5;3\n", "line 3, column 'a': '1.234,5' is not a number"),
    ('a,b\n1.5,2.5\n"1,234",3\n', "line 3, column 'a': '1,234' is not a number"),
    ("2019,2020,2021\n1.5,2.5,3.5\n4.5,5.5,6.5\n", "line 1: '2019,2020,2021'.*header=true"),
    ("400.5,401.5\n" + "1.5,2.5\n0.5,3.5\n" * 3, "line 1.*may be a header"),
    ("0,1,2\n1,1,0\n2,0,1\n", "line 1.*may be a header"),
    ("0,1,2\n" + BODY, "line 1.*may be a header"),
    ("NA\n1.5\n2.5\n", "line 1, column '1': a value is missing"),
    ("s1,NA\ns2,1.5\ns3,2.5\n", "line 1, column '2': a value is missing"),
    ("about 1.5\n2.5\n3.5\n", "line 1.*may be a header"),
    ("a,b\n1,5,2,5\n3,5,4,5\n", "line 1: 2 names, but line 2 has 4 fields"),
    ("x\ta\nu\t1.662,9\nv\t595,7\n", "line 2, column 'a': '1.662,9' is not a number"),
    ("a\n1.662,9\n595,7\n", "line 2, column 'a': '1.662,9' is not a number"),
    ("My data\n53 56 1\n42 47 2\n", "line 1: 'My data' may be a title"),
    ("Table 1\n\ns0 55\ns1 52\n", "line 1: 'Table 1' may be a header"),
    ("x\n0,55\n1,52\n2,44\n", "line 2: the comma in '0,55'"),
    ("1.5,oops,2.5\n" + BODY, "line 1.*may be a header"),
    ("1.5x\n2.5\n3.5\n", "line 1: '1.5x' may be a header"),
    (STANDARD_CSV + "1,oops,3\n", r"line 5, column 'b': 'oops' is not a number.*drop=\['b'\]"),
    (STANDARD_CSV + "\n1,,3\n", "line 6, column 'b': a value is missing.*missing=mean"),
    ("a,b\nNA,NA\n1,2\n", "line 2, column 'a': a value is missing"),
    ('a\n1.5\n""\n2.5\n', "line 3, column 'a': a value is missing"),
    (STANDARD_CSV + "1,inf,3\n", "line 5, column 'b'.*infinite"),
    (STANDARD_CSV + "1,2\n", r"line 5: 2 field\(s\).*has 3"),
    (STANDARD_CSV + "1,2,3,4\n", r"line 5: 4 field\(s\).*has 3"),
    ("s0,1\n" + prefix_rows("", "s1,", "s2,", "s3,")[1:], r"line 1: 2 field\(s\)"),
    (STANDARD_CSV + '1,"2,3\n4,5,6\n', "line 5.*quotation marks"),
    (STANDARD_CSV + STANDARD_CSV, "line 5, column 'a': 'a' is not a number"),
    (
        "a,b,c\nkg,m,s\n" + BODY,
        "(?s)line 2, column 'a': 'kg' is not a number.*single line of names",
    ),
    ("x,a\n1 kg,1.5\n2 kg,2.5\n", "line 2, column 'x': '1 kg' is not a number"),
    ("x,a\nu,1.5\nv,2.5\nTotal,4\n", "line 4: the row 'Total'"),
    ("a,b,c\n", "no rows of numbers"),
    ("", "no rows of numbers"),
]


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.mark.parametrize("variant", MATRIX_VARIANTS)
def test_text_matrix_variants(write_file, variant):
    assert read_array(write_file(MATRIX_VARIANTS[variant])).tolist() == MATRIX


@pytest.mark.parametrize("variant", COLUMN_VARIANTS)
def test_text_column_variants(write_file, variant):
    assert read_array(write_file(COLUMN_VARIANTS[variant])).tolist() == COLUMN


@pytest.mark.parametrize(("content", "expected"), LITERAL_CASES)
def test_text_unambiguous_edge_cases(write_file, content, expected):
    assert read_array(write_file(content)).tolist() == expected


@pytest.mark.parametrize(("content", "message"), ERROR_CASES)
def test_text_error_names_location_and_hint(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read_matrix(write_file(content), ReadOptions(config_key="design.table"))


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1,5\n2,25\n", {"decimal": ","}, [[1.5], [2.25]]),
        ("1,5\n2,25\n", {"decimal": "."}, [[1, 5], [2, 25]]),
        ("a;b\n1.234;5\n17;6\n", {"decimal": "."}, [[1.234, 5], [17, 6]]),
        ("a;b\n1.234;5\n1\u00a0017,5;6\n", {"decimal": ","}, [[1234, 5], [1017.5, 6]]),
        ("0,1,2\n1,1,0\n", {"header": True}, [[1, 1, 0]]),
        ("0,1,2\n1,1,0\n", {"header": False}, [[0, 1, 2], [1, 1, 0]]),
        ("a,b,c\nkg,m,s\n" + BODY, {"skip": 1}, MATRIX),
        ("x;y,a\n1;2,5\n3;4,6\n", {"separator": ",", "drop": ("x;y",)}, [[5], [6]]),
        ("a,b\n1,NA\n,4\n2,6\n", {"missing": "mean"}, [[1, 5], [1.5, 4], [2, 6]]),
    ],
)
def test_text_option_resolves_ambiguity(write_file, content, options, expected):
    assert read_matrix(write_file(content), ReadOptions(**options)).values.tolist() == expected


@pytest.mark.parametrize("shape", [(300, 4), (4, 300), (30, 1)])
def test_text_pandas_round_trip(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(text, "BLOCK_FIELD_COUNT", 500)
    values = np.random.default_rng(0).standard_normal(shape)
    values[2] = 1
    dialects = [(",", "."), (";", ","), (";", "."), ("\t", ","), (" ", ".")]
    for (sep, decimal), index, has_names in itertools.product(
        dialects, (True, False), (True, False)
    ):
        frame = pd.DataFrame(values).add_prefix("x" if has_names else "")
        frame.to_csv(tmp_path / "t.csv", sep=sep, decimal=decimal, index=index)
        actual = read_matrix(tmp_path / "t.csv", ReadOptions()).values
        assert np.array_equal(actual, values), (sep, decimal, index, has_names)


def test_decimal_detection_across_blocks(write_file, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_FIELD_COUNT", 100)
    prefix = "a;b\n" + "1;2\n" * 400 + "1,234;2\n" + "1;2\n" * 400
    assert read_array(write_file(prefix + "0,5;2\n"))[[400, -1], 0].tolist() == [1.234, 0.5]
    with pytest.raises(InputError, match=r"line 803, column 'b': '0\.5' is not a number"):
        read_array(write_file(prefix + "1;0.5\n0,5;2\n1,5;2\n", "mixed.csv"))


def test_text_gzip_upper_case_suffix(write_file):
    compressed = gzip.compress(SEMICOLON_CSV.encode())
    assert read_array(write_file(compressed, "T.CSV.GZ")).tolist() == MATRIX
    with pytest.raises(InputError, match="Cannot read"):
        read_array(write_file(compressed[:-12], "truncated.csv.gz"))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "utf-8-sig"])
def test_text_encoding_option(write_file, encoding):
    path = write_file(STANDARD_CSV.replace("a", "größe").encode(encoding))
    matrix = read_matrix(path, ReadOptions(encoding=encoding))
    assert (matrix.names[0], matrix.values.tolist()) == ("größe", MATRIX)


def test_text_undecodable_ids(write_file):
    content = prefix_rows("prénom,a,b,c", "José,", "Josè,", "Zoé,").encode("cp1252")
    assert read_array(write_file(content)).tolist() == MATRIX


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (STANDARD_CSV.encode("utf-16"), {}),
        ("a,b\n1,élevé\n2,faible\n3,faible\n".encode("cp1252"), {}),
        ("a,größe\n1,2\n3,4\n".encode("cp1252"), {"target": "größe"}),
    ],
)
def test_text_wrong_encoding(write_file, content, options):
    with pytest.raises(InputError, match=r"not utf-8 text.*design\.table\.encoding"):
        read_matrix(write_file(content), ReadOptions(config_key="design.table", **options))


@pytest.mark.parametrize("name", ["iris.data", "table", "t.eigenvec"])
def test_text_unknown_suffix(write_file, name):
    assert read_array(write_file(STANDARD_CSV, name)).tolist() == MATRIX


def test_read_array_cache_invalidation(write_file):
    first = read_array(write_file(STANDARD_CSV))
    path = write_file(STANDARD_CSV + "1,2,3\n")
    second = read_array(path)
    assert (len(first), len(second)) == (3, 4)
    assert read_array(str(path)) is second
    assert not second.flags.writeable
