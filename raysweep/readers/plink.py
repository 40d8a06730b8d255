"""PLINK 1 genotypes: a .bed file with its .fam (samples) and .bim (variants) files."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from raysweep.errors import InputError
from raysweep.readers.frame import store_strings
from raysweep.readers.options import ReadOptions
from raysweep.readers.source import BLOCK_ENTRIES, MAX_ENTRIES, RawColumns, TableSource

PHENOTYPE_NAME = "PHENOTYPE"
_HEADER_BYTES = 3
_GENOTYPES_PER_BYTE = 4
# PLINK allows a .bim file to omit the position in centimorgans, the third of its 6 fields.
_MIN_FIELD_COUNTS = {".fam": 6, ".bim": 5}


class FamSource(TableSource):
    """The phenotype of each sample in a .fam file."""

    names = (PHENOTYPE_NAME,)

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        family_ids, self.sample_ids, self.phenotypes = _read_fields(path, 0, 1, 5)
        self.row_ids = {"FID": pa.array(family_ids), "IID": pa.array(self.sample_ids)}

    def format_row_location(self, index: int) -> str:
        return f"sample {self.sample_ids[index]!r}"

    def read_columns(self, columns: list[int], id_columns: Sequence[int] = ()) -> RawColumns:
        result = RawColumns(np.empty((len(self.sample_ids), 1)))
        store_strings(result, 0, pa.array(self.phenotypes))
        return result


class BedSource(TableSource):
    """Counts of the first allele, with one row per sample and one column per variant."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        from bed_reader import open_bed

        super().__init__(path, options)
        byte_count = path.stat().st_size
        # Checked first, because the .bim file of such a large .bed file is slow to parse.
        if options.columns is None and _GENOTYPES_PER_BYTE * byte_count > 2 * MAX_ENTRIES:
            raise InputError(
                f"{path} holds about {_GENOTYPES_PER_BYTE * byte_count:,} genotypes; the limit is "
                f"{MAX_ENTRIES:,}. "
                + options.format_hint("Remove variants with plink --thin-count", "columns=[…]")
            )
        files = find_metadata_files(path)
        for suffix in _MIN_FIELD_COUNTS:
            if suffix not in files:
                raise InputError(f"{path} needs {path.with_suffix(suffix)} in the same directory.")
        self.samples = FamSource(files[".fam"], ReadOptions())
        self.sample_ids, self.row_ids = self.samples.sample_ids, self.samples.row_ids
        (self.names,) = _read_fields(files[".bim"], 1)
        sample_count, variant_count = shape = len(self.sample_ids), len(self.names)
        # Without explicit counts, bed_reader counts the newlines of the metadata files.
        self.file = open_bed(path, iid_count=sample_count, sid_count=variant_count)
        record_length, record_count = shape if self.file.major == "SNP" else shape[::-1]
        expected = _HEADER_BYTES + record_count * math.ceil(record_length / _GENOTYPES_PER_BYTE)
        if byte_count != expected:
            raise InputError(
                f"Cannot read {path}: it has {byte_count:,} bytes, but the {sample_count:,} "
                f"sample(s) in {files['.fam']} and the {variant_count:,} variant(s) in "
                f"{files['.bim']} require {expected:,}. Use three complete files of one data set."
            )

    def format_row_location(self, index: int) -> str:
        return self.samples.format_row_location(index)

    def find_id_columns(self) -> set[int]:
        return set()

    def read_columns(self, columns: list[int], id_columns: Sequence[int] = ()) -> RawColumns:
        self.validate_size(len(self.sample_ids), len(columns))
        values = np.empty((len(self.sample_ids), len(columns)))
        step = max(1, BLOCK_ENTRIES // len(values))
        for j in range(0, len(columns), step):
            values[:, j : j + step] = self.file.read(np.s_[:, columns[j : j + step]], "float32")
        return RawColumns(values)


def find_metadata_files(path: Path) -> dict[str, Path]:
    """Return the existing .fam and .bim files of a .bed file, by lower-case suffix."""
    if path.suffix.lower() != ".bed":
        return {}
    siblings = [file for file in sorted(path.parent.iterdir()) if file.stem == path.stem]
    return {f.suffix.lower(): f for f in siblings if f.suffix.lower() in _MIN_FIELD_COUNTS}


def _read_fields(path: Path, *indices: int) -> list[list[str]]:
    """Return the columns with these indices of a .fam or .bim file.

    As in PLINK, spaces and tabs separate fields, and blank lines and comments are not records.
    """
    columns: list[list[str]] = [[] for _ in indices]
    min_field_count = _MIN_FIELD_COUNTS[path.suffix.lower()]
    with path.open(encoding="utf-8-sig", errors="backslashreplace") as file:
        for line_number, line in enumerate(file, 1):
            fields = line.encode().split()  # str.split would also split at no-break spaces.
            if not fields or fields[0].startswith(b"#"):
                continue
            if len(fields) < min_field_count:
                raise InputError(
                    f"{path}, line {line_number}: {len(fields)} field(s), but PLINK requires at "
                    f"least {min_field_count}, separated by spaces or tabs."
                )
            for column, index in zip(columns, indices, strict=True):
                column.append(fields[index].decode())
    if not columns[0]:
        raise InputError(f"{path} has no records.")
    return columns
