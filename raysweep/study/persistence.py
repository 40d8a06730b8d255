"""Write a study's tables, report and manifest to its directory, and read the tables back."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from raysweep.analysis.assemble import add_missing_columns
from raysweep.analysis.tables import SETTING_NAMES, TABLE_NAMES, Tables
from raysweep.config.keys import unflatten_config
from raysweep.config.spec import StudySpec
from raysweep.errors import StoreError
from raysweep.hashing.fingerprint import compute_fingerprint
from raysweep.hashing.version import ID_VERSION
from raysweep.redact import redact_config
from raysweep.store.studies import StudyDirectory, encode_table

if TYPE_CHECKING:
    from raysweep.report.files import FigureRenderer


def _hash_presentation(spec: StudySpec) -> str:
    """Hash the settings that change a study's files but are not covered by its id."""
    parameters = [(cell_id, spec.parameters[cell_id]) for cell_id in spec.plan.cells]
    return compute_fingerprint(
        parameters,
        dict(spec.plan.leading_metrics),
        spec.swept_keys,
        spec.figures,
        spec.exponent_keys,
    )


def save_study(
    spec: StudySpec, tables: Tables, directory: StudyDirectory, renderer: "FigureRenderer"
) -> None:
    from raysweep.report import files

    config = yaml.safe_dump(
        unflatten_config(redact_config(spec.config)), sort_keys=False, allow_unicode=True
    )
    contents: dict[str, Any] = {
        f"{name}.parquet": encode_table(getattr(tables, name)) for name in TABLE_NAMES
    }
    contents["config.yaml"] = config.encode()
    try:
        with tempfile.TemporaryDirectory(prefix="raysweep-") as temporary_path:
            files.write_report(tables, Path(temporary_path), renderer)
            for file in Path(temporary_path).rglob("*.*"):
                contents[file.relative_to(temporary_path).as_posix()] = file.read_bytes()
    except OSError as error:
        raise StoreError(
            f"Cannot draw the report in {tempfile.gettempdir()}: {error.strerror}. "
            "The replicates are stored; run it again."
        ) from None
    cells = spec.plan.cells
    grids = {cell.lam.tobytes(): cell.lam for cell in cells.values()}
    grid_indices = {grid: index for index, grid in enumerate(grids)}
    manifest = {
        **{name: getattr(tables, name) for name in SETTING_NAMES},
        "view": _hash_presentation(spec),
        "lam_grids": [grid.tolist() for grid in grids.values()],
        "lam_grid_of": {key: grid_indices[cell.lam.tobytes()] for key, cell in cells.items()},
        "test_error_offsets": {key: cell.test_error_offset for key, cell in cells.items()},
        "id_version": ID_VERSION,
        "model_ids": {key: cell.model.id for key, cell in cells.items()},
        "config_dir": spec.config_dir and str(spec.config_dir.resolve()),
    }
    directory.write_files(manifest, contents)


def read_tables(directory: StudyDirectory, manifest: dict[str, Any]) -> Tables:
    settings: dict[str, Any] = {name: manifest[name] for name in SETTING_NAMES}
    settings["swept"] = tuple(settings["swept"])
    # A study of an earlier release lacks the tables that were added since.
    names = [name for name in TABLE_NAMES if f"{name}.parquet" in manifest["files"]]
    return Tables(
        **settings,
        **{name: add_missing_columns(name, directory.read_table(name)) for name in names},
    )


def load_saved_tables(spec: StudySpec, directory: StudyDirectory) -> Tables | None:
    """Return the tables of an earlier run of `spec`, or None unless all its files are intact."""
    manifest = directory.read_manifest()
    if not manifest or manifest["view"] != _hash_presentation(spec):
        return None
    try:
        return read_tables(directory, manifest) if directory.is_intact(manifest) else None
    except StoreError:
        return None
