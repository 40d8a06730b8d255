"""Selection of a file's format by its suffix."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from raysweep.errors import InputError
from raysweep.readers.binary import NpySource, ParquetSource
from raysweep.readers.excel import ExcelSource
from raysweep.readers.options import ReadOptions
from raysweep.readers.plink import BedSource, FamSource
from raysweep.readers.source import TableSource
from raysweep.readers.text import TextSource
from raysweep.readers.transposed import TransposedSource

_SOURCE_BY_SUFFIX: dict[str, Callable[[Path, ReadOptions], TableSource]] = {
    **dict.fromkeys((".parquet", ".pq"), ParquetSource),
    **dict.fromkeys((".xlsx", ".xlsm"), ExcelSource),
    ".npy": NpySource,
    ".bed": BedSource,
    ".fam": FamSource,
}


def open_source(path: Path, options: ReadOptions) -> TableSource:
    """Open a file in the format of its suffix, or as text if the suffix is unknown."""
    with translate_errors(path):
        source = _SOURCE_BY_SUFFIX.get(path.suffix.lower(), TextSource)(path, options)
        return TransposedSource(source) if options.transpose else source


@contextmanager
def translate_errors(label: object) -> Iterator[None]:
    """Convert the errors that libraries raise for a damaged file to InputError."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zlib.error, pa.ArrowException) as error:
        raise InputError(f"Cannot read {label}: {' '.join(str(error).split())}") from None
