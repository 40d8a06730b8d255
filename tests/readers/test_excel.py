"""A sheet of a workbook is read like the same table in a text file."""

import pandas as pd
import pytest

from raysweep.errors import InputError


def test_excel_sheet_option(cohort, save, read, tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"About": ["Exported from the registry"]}).to_excel(writer, index=False)
        cohort.to_excel(writer, sheet_name="Data", index=False)
    with pytest.raises(InputError, match=r"Sheet1.*design\.table\.sheet"):
        read(path, target="bmi")
    with pytest.raises(InputError, match="Unknown sheet 'data'"):
        read(path, sheet="data")
    table = read(path, sheet="Data")
    assert table.digest == read(save(cohort)).digest
    assert "Used the sheet 'Data', one of 2." in table.notes


def test_excel_error_names_sheet_row(cohort, save, read):
    cohort = cohort.astype(object)
    cohort.loc[0, "id"], cohort.loc[5, "age"] = "two\nlines", "old"
    with pytest.raises(InputError, match="row 9, column 'age': 'old' is not a number"):
        read(save(cohort, ".xlsx", startrow=2))


def test_excel_numbers_stored_as_text(save, read):
    path = save(pd.DataFrame({"x": [1.234, "2,5", 4.5], "y": [1, 2, 4]}), ".xlsx")
    assert read(path, decimal="comma").digest == read(save("x,y\n1.234,1\n2.5,2\n4.5,4\n")).digest
