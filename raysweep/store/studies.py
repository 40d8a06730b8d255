"""The directory of one study. `study.json` is written last and marks it as complete."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from raysweep.errors import StoreError
from raysweep.store.filesystem import StorageDirectory
from raysweep.store.parts import FORMAT_VERSION, check_format

MANIFEST_NAME = "study.json"


class StudyDirectory:
    """The files of the study `name`, under `prefix` in the directory `root`."""

    def __init__(self, root: StorageDirectory, name: str, prefix: str | None = None) -> None:
        self.root, self.name, self.prefix = root, name, prefix or f"studies/{name}"

    def read_manifest(self) -> dict[str, Any] | None:
        """Return the study's settings and its list of `files`, or None if it is incomplete."""
        content = self.root.read_file(f"{self.prefix}/{MANIFEST_NAME}")
        try:
            manifest: dict[str, Any] = json.loads(content or b"")
        except ValueError:
            return None
        check_format(manifest["format"], self.root.format_path(self.prefix))
        return manifest

    def is_intact(self, manifest: Mapping[str, Any]) -> bool:
        """Return whether every file in `manifest` exists and has its recorded checksum."""
        contents = (self.root.read_file(f"{self.prefix}/{file}") for file in manifest["files"])
        return manifest.get("crc32") == [zlib.crc32(content or b"") for content in contents]

    def read_file(self, file: str) -> bytes:
        name = f"{self.prefix}/{file}"
        if ".." in Path(file).parts or not (content := self.root.read_file(name)):
            raise StoreError(
                f"{self.root.format_path(name)} is missing or empty. Run the study again."
            )
        return content

    def read_table(self, name: str) -> pd.DataFrame:
        content = self.read_file(f"{name}.parquet")
        try:
            file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
            return file.read().to_pandas()
        except (OSError, pa.ArrowException):
            display_path = self.root.format_path(f"{self.prefix}/{name}.parquet")
            raise StoreError(f"{display_path} is damaged. Run the study again.") from None

    def write_files(
        self, manifest: Mapping[str, Any], files: Mapping[str, bytes | pa.Buffer]
    ) -> None:
        """Write `files` and the manifest, and delete the other files of the previous manifest."""
        with self.root.lock_directory():
            previous = self.read_manifest() or {"files": []}
            for file, content in files.items():
                self.root.write_file(f"{self.prefix}/{file}", content)
            checksums = [zlib.crc32(files[file]) for file in sorted(files)]
            manifest = {
                **manifest,
                "format": FORMAT_VERSION,
                "files": sorted(files),
                "crc32": checksums,
            }
            self.root.write_file(
                f"{self.prefix}/{MANIFEST_NAME}", json.dumps(manifest, indent=1).encode()
            )
            for file in set(previous["files"]) - set(files):
                if ".." not in Path(file).parts:
                    self.root.delete_file(f"{self.prefix}/{file}")

    def copy_to(self, target: "StudyDirectory") -> None:
        manifest = self.read_manifest() or {"files": []}
        target.write_files(manifest, {file: self.read_file(file) for file in manifest["files"]})


def encode_table(table: pd.DataFrame) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.Table.from_pandas(table, preserve_index=False), sink, write_page_checksum=True
    )
    return sink.getvalue()
