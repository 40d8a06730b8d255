"""Stored predictions: one Parquet file per theory id, with one row per λ."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raysweep.status import Status
from raysweep.store.filesystem import StorageDirectory


def write_prediction(directory: StorageDirectory, theory_id: str, fields: dict[str, Any]) -> None:
    """Store the fields of a prediction, or the `reason` why no theory applies."""
    columns: dict[str, Any] = {}
    if "reason" not in fields:
        columns = {
            "lam": fields["lam"],
            "status": list(map(str, fields["status"])),
            **fields["values"],
        }
        columns |= {f"{name}_se": errors for name, errors in fields["errors"].items()}
        if (quantiles := fields["coordinates"]) is not None:
            columns["coordinates"] = pa.FixedSizeListArray.from_arrays(
                np.ravel(quantiles), quantiles.shape[1]
            )
    footer = {name: list(fields.get(name, ())) for name in ("values", "errors")}
    metadata = {"raysweep": json.dumps(footer | {"reason": fields.get("reason")})}
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, metadata=metadata), sink, write_page_checksum=True)
    directory.write_file(f"theory/{theory_id}.parquet", sink.getvalue())


def read_prediction(directory: StorageDirectory, theory_id: str) -> dict[str, Any] | None:
    """Return the stored fields, or None if the file is missing or corrupt."""
    if (content := directory.read_file(f"theory/{theory_id}.parquet")) is None:
        return None
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        footer = json.loads(file.metadata.metadata[b"raysweep"])
        table = file.read(use_threads=False)
    except (OSError, pa.ArrowException, KeyError, ValueError):
        return None
    if footer["reason"] is not None:
        return {"reason": footer["reason"]}
    coordinates = None
    if "coordinates" in table.column_names:
        flat = table["coordinates"].combine_chunks().flatten()
        coordinates = flat.to_numpy().reshape(len(table), -1)
    return {
        "lam": table["lam"].to_numpy(),
        "status": tuple(map(Status, table["status"].to_pylist())),
        "values": {name: table[name].to_numpy() for name in footer["values"]},
        "errors": {name: table[f"{name}_se"].to_numpy() for name in footer["errors"]},
        "coordinates": coordinates,
    }
