"""Conversion of a file in any supported format to a matrix of finite numbers."""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.readers.assembly import NamedMatrix, assemble_matrix
from raysweep.readers.formats import open_source
from raysweep.readers.options import ReadOptions
from raysweep.readers.plink import PHENOTYPE_NAME, BedSource, find_metadata_files
from raysweep.readers.source import TableSource


@dataclass(frozen=True)
class FileCacheKey:
    """A cache key that changes when a file, or a metadata file that belongs to it, changes."""

    path: Path = field(compare=False)
    resolved_path: Path
    statuses: tuple[tuple[int, ...], ...]


def make_cache_key(path: str | Path) -> FileCacheKey:
    """Return the current key of a file, or raise InputError if it is not an accessible file."""
    path = Path(str(path)).expanduser()
    try:
        results = [file.stat() for file in (path, *find_metadata_files(path).values())]
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"Cannot read {path.absolute()}: {cause}.") from None
    if not path.is_file():
        raise InputError(f"{path} is not a file. Name one file that holds the whole table.")
    statuses = tuple((result.st_size, result.st_mtime_ns, result.st_ino) for result in results)
    return FileCacheKey(path, path.resolve(), statuses)


def open_target_source(options: ReadOptions) -> TableSource | None:
    """Open `options.target_path`, if it is set. Of the table's options, only `encoding` applies."""
    if options.target_path is None:
        return None
    path = make_cache_key(options.target_path).path
    return open_source(path, ReadOptions(encoding=options.encoding))


def read_matrix(path: Path, options: ReadOptions) -> NamedMatrix:
    """Read the selected columns, and the target if there is one, as finite float64."""
    source, target_source = open_source(path, options), open_target_source(options)
    is_phenotype = (options.target or "").upper() == PHENOTYPE_NAME
    if isinstance(source, BedSource) and target_source is None and is_phenotype:
        target_source = source.samples
    return assemble_matrix(source, target_source)


def read_array(path: str | Path) -> Array:
    """Read a file's unscaled numbers as a read-only matrix, cached until the file changes."""
    return _read_cached_array(make_cache_key(path))


@lru_cache(maxsize=16)
def _read_cached_array(key: FileCacheKey) -> Array:
    values = assemble_matrix(open_source(key.path, ReadOptions()), max_categories=0).values
    values.flags.writeable = False
    return values
