"""Encoding and decoding of a part: the Parquet file of one block of one cell's replicates."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raysweep.arrays import Array
from raysweep.errors import StoreError
from raysweep.metrics import COLUMN_METRICS
from raysweep.replicates import Replicates, concatenate_replicates
from raysweep.status import Status
from raysweep.store.ranges import RangeSet

FORMAT_VERSION = 1
CONTROL_BITS = 21
"""A float64 with this many significant bits has four bytes that are 0."""

_STATUS_VALUES = [status.value for status in Status]

_NAME_COLUMNS = ("cell", "design", "covariance", "penalty", "loss")
_MAP_TYPE = pa.map_(pa.string(), pa.float64())
SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in _NAME_COLUMNS),
        *((name, pa.int64()) for name in ("n", "p", "replicate")),
        ("lam", pa.float64()),
        ("status", pa.string()),
        ("cause", pa.string()),
        *((metric.name, pa.float64()) for metric in COLUMN_METRICS),
        ("controls", _MAP_TYPE),
        ("extra", _MAP_TYPE),
        ("coordinates", pa.list_(pa.float32())),
    ]
)
_DICTIONARY_COLUMNS = [*SCHEMA.names[:11], "controls.key_value.key", "extra.key_value.key"]
_CHECKSUM_PREFIX, _CHECKSUM_PLACEHOLDER = b'"crc32": "', b"0" * 8


class CorruptPartError(ValueError):
    """A part's content does not match its checksum."""


@dataclass(frozen=True, eq=False)
class PartHeader:
    """The values common to all parts of a cell.

    Attributes:
        keys: Its id, option names, n and p.
        test_error_offset: If set, test_error is prediction_risk plus this constant. It is then not
            stored, but added when a part is read.
    """

    keys: Mapping[str, Any]
    lam: Array
    test_error_offset: float | None = None

    def complete_replicates(self, replicates: Replicates) -> Replicates:
        values = replicates.values
        if self.test_error_offset is None or "test_error" in values:
            return replicates
        test_error = values["prediction_risk"] + self.test_error_offset
        return replace(replicates, values={**values, "test_error": test_error})

    def select_stored_values(self, values: Mapping[str, Array]) -> Mapping[str, Array]:
        """Return `values` without the metric that `complete_replicates` restores exactly."""
        if self.test_error_offset is None or "test_error" not in values:
            return values
        restored = values["prediction_risk"] + self.test_error_offset
        if not np.array_equal(restored, values["test_error"], equal_nan=True):
            return values
        return {name: array for name, array in values.items() if name != "test_error"}

    def complete_table(self, table: pa.Table) -> pa.Table:
        if self.test_error_offset is None or table["test_error"].null_count < len(table):
            return table
        values = table["prediction_risk"].to_numpy() + self.test_error_offset
        index = table.column_names.index("test_error")
        return table.set_column(index, "test_error", _encode_nullable(values, len(table)))


def check_format(version: Any, display_path: str) -> None:
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{display_path} has format version {version}, but this raysweep reads up to version "
            f"{FORMAT_VERSION}. Upgrade raysweep, or choose another output."
        )


def encode_part(header: PartHeader, replicates: Replicates) -> bytes:
    """Encode a part. Its footer lists the successful replicates, so a scan decodes no rows."""
    count, lam_count = replicates.status.shape
    row_count, values = count * lam_count, header.select_stored_values(replicates.values)
    zeros = np.zeros(row_count, dtype=np.int32)
    extras = sorted(set(values) - {metric.name for metric in COLUMN_METRICS})
    extra_values = np.array([values[name].ravel() for name in extras]).T
    columns = {
        **{name: _encode_dictionary(zeros, [header.keys[name]]) for name in _NAME_COLUMNS},
        **{name: np.full(row_count, header.keys[name]) for name in ("n", "p")},
        "replicate": np.repeat(replicates.indices, lam_count),
        "lam": np.tile(header.lam, count),
        "status": _encode_dictionary(replicates.status.ravel(), _STATUS_VALUES),
        "cause": _encode_causes(replicates),
        **{
            metric.name: _encode_nullable(values.get(metric.name), row_count)
            for metric in COLUMN_METRICS
        },
        "controls": _encode_map(replicates.control_names, replicates.controls, row_count),
        "extra": _encode_map(extras, extra_values, row_count),
        "coordinates": _encode_sketches(replicates),
    }
    footer = {
        "format": FORMAT_VERSION,
        "done": RangeSet.from_numbers(replicates.indices[~replicates.is_failed]).intervals,
        "lambdas": lam_count,
        "metrics": [name for name in values if name not in extras],
        "extras": extras,
        "controls": replicates.control_names,
        "plain": not (replicates.status.any()),
        "sketched": bool(replicates.coordinates),
        "crc32": _CHECKSUM_PLACEHOLDER.decode(),
    }
    table, sink = pa.table(columns), pa.BufferOutputStream()
    # A metric such as a rate has few distinct values. Otherwise only the leading bytes repeat.
    metric_names = [metric.name for metric in COLUMN_METRICS if metric.name in values]
    discrete_names = [name for name in metric_names if _has_few_values(values[name])]
    split_names = [name for name in metric_names if name not in discrete_names]
    # Without Arrow's own schema, readers see the dictionary columns as plain strings.
    with pq.ParquetWriter(
        sink,
        table.schema,
        store_schema=False,
        use_dictionary=_DICTIONARY_COLUMNS + discrete_names,
        use_byte_stream_split=[*split_names, "coordinates.list.element"],
        compression="zstd",
        write_statistics=["replicate"],
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"raysweep": json.dumps(footer)})
    content = sink.getvalue().to_pybytes()
    position, checksum = _compute_checksum(content)
    view = memoryview(content)
    return b"".join((view[: position.start], checksum, view[position.stop :]))


def round_controls(replicates: Replicates) -> Replicates:
    """Return `replicates` with controls of `CONTROL_BITS` significant bits, which compress well.

    Rounding to nearest keeps a control's mean at 0, to within 10⁻⁶ of its standard deviation.
    """
    fraction, exponent = np.frexp(replicates.controls)
    rounded = np.ldexp(np.rint(np.ldexp(fraction, CONTROL_BITS)), exponent - CONTROL_BITS)
    return replace(replicates, controls=rounded)


def _has_few_values(values: Array) -> bool:
    distinct_count = 1 + np.count_nonzero(np.diff(np.sort(values[~np.isnan(values)])))
    return bool(distinct_count <= values.size / 2)


def _compute_checksum(content: bytes) -> tuple[slice, bytes]:
    """Return the position of the checksum in the footer, and the checksum of all other bytes.

    Parquet's page checksums do not cover the footer and the page headers.
    """
    start = content.rfind(_CHECKSUM_PREFIX) + len(_CHECKSUM_PREFIX)
    position, view = slice(start, start + len(_CHECKSUM_PLACEHOLDER)), memoryview(content)
    return position, b"%08x" % zlib.crc32(view[position.stop :], zlib.crc32(view[:start]))


def _encode_dictionary(codes: Array, categories: Any, null_mask: Array | None = None) -> pa.Array:
    indices = pa.array(codes.astype(np.int32, copy=False), mask=null_mask)
    return pa.DictionaryArray.from_arrays(indices, pa.array(categories, pa.string()), safe=False)


def _encode_nullable(values: Array | None, row_count: int) -> pa.Array:
    if values is None:
        return pa.nulls(row_count, pa.float64())
    return pa.array(values.ravel(), from_pandas=True)


def _encode_map(names: Any, values: Array, row_count: int) -> pa.Array:
    keys = _encode_dictionary(np.tile(np.arange(len(names), dtype=np.int32), row_count), names)
    offsets = np.arange(row_count + 1, dtype=np.int32) * len(names)
    return pa.MapArray.from_arrays(offsets, keys, pa.array(values.ravel(), pa.float64()))


def _encode_causes(replicates: Replicates) -> pa.Array:
    categories = sorted(set(replicates.causes.values()))
    codes = np.zeros(replicates.status.shape, dtype=np.int32)
    for number, cause in replicates.causes.items():
        codes[np.searchsorted(replicates.indices, number)] = categories.index(cause)
    null_mask = replicates.status.ravel() < Status.NOT_CONVERGED.code
    return _encode_dictionary(codes.ravel(), categories, null_mask)


def _encode_sketches(replicates: Replicates) -> pa.Array:
    lengths = np.zeros(replicates.status.shape, dtype=np.int32)
    sketches = sorted(replicates.coordinates.items())
    for number, sketch in sketches:
        lengths[np.searchsorted(replicates.indices, number)] = sketch.shape[1]
    flat = np.concatenate([np.empty(0, np.float32), *(sketch.ravel() for _, sketch in sketches)])
    return pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype(np.int32), flat)


def _open_part(content: bytes, display_path: str) -> tuple[pq.ParquetFile, dict[str, Any]]:
    position, checksum = _compute_checksum(content)
    if content[position] != checksum:
        raise CorruptPartError(display_path)
    file = pq.ParquetFile(pa.BufferReader(content), pre_buffer=False)
    footer = json.loads(file.metadata.metadata[b"raysweep"])
    check_format(footer["format"], display_path)
    return file, footer


def read_completed_ranges(content: bytes, display_path: str) -> RangeSet:
    """Return the numbers of the successful replicates in a part."""
    return RangeSet(tuple(map(tuple, _open_part(content, display_path)[1]["done"])))


def read_table(content: bytes, display_path: str) -> pa.Table:
    return _open_part(content, display_path)[0].read()


def decode_part(content: bytes, display_path: str) -> Replicates:
    """Decode the replicates of a part, reading only the columns that contain data."""
    file, footer = _open_part(content, display_path)
    lam_count = footer["lambdas"]
    maps = {"controls": footer["controls"], "extra": footer["extras"]}
    column_names = ["replicate", *footer["metrics"]]
    column_names += [f"{column}.key_value.value" for column, names in maps.items() if names]
    column_names += ["status", "cause"] * (not footer["plain"]) + ["coordinates"] * footer[
        "sketched"
    ]
    table = file.read(column_names, use_threads=False)
    numbers = table["replicate"].to_numpy()[::lam_count]
    shape = len(numbers), lam_count

    def decode_map(column: str) -> Array:
        if not maps[column]:
            return np.empty((*shape, 0))
        entries = table[column].combine_chunks().flatten()
        return entries.field(0).to_numpy(zero_copy_only=False).reshape(*shape, -1)

    values = {name: table[name].to_numpy().reshape(shape) for name in footer["metrics"]}
    values |= dict(zip(footer["extras"], np.moveaxis(decode_map("extra"), 2, 0), strict=True))
    status, causes, coordinates = np.zeros(shape, dtype=np.int8), {}, {}
    if not footer["plain"]:
        import pyarrow.compute as pc

        status[:] = pc.index_in(table["status"], pa.array(_STATUS_VALUES)).to_numpy().reshape(shape)
        for i in np.flatnonzero(status.max(axis=1) >= Status.NOT_CONVERGED.code):
            causes[int(numbers[i])] = table["cause"][i * lam_count + status[i].argmax()].as_py()
    if footer["sketched"]:
        lists = table["coordinates"].combine_chunks()
        flat, offsets = lists.values.to_numpy(), lists.offsets.to_numpy()[::lam_count]
        for i in np.flatnonzero(np.diff(offsets)):
            coordinates[int(numbers[i])] = flat[offsets[i] : offsets[i + 1]].reshape(lam_count, -1)
    names = tuple(footer["controls"])
    return Replicates(numbers, status, values, decode_map("controls"), names, causes, coordinates)


def merge_replicates(old: Replicates, new: Replicates) -> Replicates:
    """Merge two sets of replicates. For a number in both, keep `old` unless it failed."""
    new = new.select_mask(~np.isin(new.indices, old.indices[~old.is_failed]))
    return concatenate_replicates([old.select_mask(~np.isin(old.indices, new.indices)), new])
