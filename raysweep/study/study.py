"""A finished study, and `load`."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit, urlunsplit

import numpy as np
import pandas as pd
import pyarrow as pa
import yaml

from raysweep import validation
from raysweep.analysis.tables import Tables
from raysweep.arrays import Array
from raysweep.config.keys import flatten_config
from raysweep.config.spec import MAX_REPLICATES, ConfigDirectory
from raysweep.errors import InputError
from raysweep.execution.threads import limit_blas_threads
from raysweep.simulation.cell import Cell
from raysweep.store import parts
from raysweep.store.filesystem import StorageDirectory
from raysweep.store.replicate_store import ReplicateStore
from raysweep.store.studies import MANIFEST_NAME, StudyDirectory
from raysweep.study.cells import KEY_COLUMNS, select_key_columns
from raysweep.study.exponents import fit_exponents
from raysweep.study.persistence import read_tables
from raysweep.study.replay import UserCode, rebuild_model, verify_draws

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Replay(NamedTuple):
    """One replicate's sample. `beta` is β0, or None for a mixture or a real target."""

    X: Array
    y: Array
    beta: Array | None


def _expose_table(name: str, doc: str) -> Any:
    return property(lambda study: getattr(study.tables, name), doc=doc)


class Study:
    """A study's tables, figures and replicates, as returned by `run` and `load`."""

    cells = _expose_table("cells", "A row per cell, twins included, with every parameter.")
    summary = _expose_table("summary", "Means, standard errors and theory per cell, λ and metric.")
    verdicts = _expose_table("verdicts", "A verdict per cell, metric and reference.")
    gaps = _expose_table("gaps", "The gap and its simultaneous band at each λ.")
    optimum = _expose_table("optimum", "The best λ and its risk, for design, twin and theory.")
    tuned = _expose_table("tuned", "The metrics and the regret at the λ that each rule selects.")
    finite_size = _expose_table("finite_size", "The gap extrapolated in n, and whether it closes.")
    distributions = _expose_table("distributions", "Quantiles of the optimal value and of √n β̂.")
    failures = _expose_table("failures", "The causes of failed replicates, with their counts.")
    diagnostics = _expose_table("diagnostics", "The rows and columns behind a real table's gap.")
    exponents = _expose_table("exponents", "The result of `fit_exponents` for the key `exponents`.")

    def __init__(
        self,
        tables: Tables,
        directory: StudyDirectory,
        cells: Mapping[str, Cell] | None = None,
        user_code: UserCode | None = None,
    ) -> None:
        self.tables, self._directory, self._user_code = tables, directory, user_code or UserCode()
        self._models = {cell_id: cell.model for cell_id, cell in (cells or {}).items()}

    def __repr__(self) -> str:
        cell_count = self.cells["requested"].sum()
        return f"<Study {self._directory.name}: {cell_count} cells, in {self.path}>"

    @property
    def path(self) -> Path | str:
        """The study's directory; in an object store, its URI without credentials."""
        storage, prefix = self._directory.root, self._directory.prefix
        return Path(storage.get_path(prefix)) if storage.is_local else storage.format_path(prefix)

    @cached_property
    def replicates(self) -> pd.DataFrame:
        """A row per cell, replicate and λ. Replicates that only other studies use are excluded."""
        store = ReplicateStore(self._directory.root)
        tables = [
            t for header, count in self._iter_headers() for t in store.iter_tables(header, count)
        ]
        table = pa.concat_tables(tables) if tables else parts.SCHEMA.empty_table()
        keys = select_key_columns(self.cells, self.tables.swept)
        return keys.merge(table.drop_columns(list(KEY_COLUMNS)).to_pandas(), on="cell")

    def plot(
        self,
        metric: str | None = None,
        x: str | None = None,
        hue: str | None = None,
        col: str | None = None,
        **options: Any,
    ) -> "Figure":
        """Draw a metric of the design, the twin and the theory against λ or a swept key.

        Args:
            metric: The metric to draw. The default is the leading metric.
            x: "lam" or a swept key, for the horizontal axis.
            hue: The key whose values get different colours.
            col: The key whose values get different panels.
            **options: The other [figure options](report.md), such as `lam` (a number or "best"),
                `kind`, `where`, `figsize`, `labels` and `ax`.

        Returns:
            The Matplotlib figure.
        """
        from raysweep.report.plot import plot_metric

        return plot_metric(self.tables, metric, x, hue, col, **options)

    def fit_exponents(
        self, *keys: str, metric: str | None = None, lam: float | None = None
    ) -> pd.DataFrame:
        """Fit the gap to the twin as a power law, gap ≈ C · KEY₁^a₁ · KEY₂^a₂ · …, across cells.

        The 95% intervals come from a bootstrap that resamples the same replicates in every cell,
        since cells share their twin and their noise. Other swept keys get separate fits.

        Args:
            *keys: Numeric keys, such as "n". A key can have an offset, as in
                "design.functional.block_size - 2"; cells in which it is not positive are left out.
            metric: The metric whose gap is fitted. The default is the leading metric.
            lam: The nearest λ of the grid is used. The default is the λ with the largest gaps.

        Returns:
            A row per fit and key, with `exponent`, `low`, `high`, the `constant` C and
            `fit_p_value`. For n and one other key, the row "critical" has the exponent a such
            that the gap closes if that key grows more slowly than nᵃ.
        """
        headers = {header.keys["cell"]: (header, count) for header, count in self._iter_headers()}
        store = ReplicateStore(self._directory.root)
        return fit_exponents(self.tables, store, headers, keys, metric, lam)

    def replay(self, cell: str, replicate: int, *, trust_code: bool = False) -> Replay:
        """Draw one replicate's sample again.

        Args:
            cell: The cell's id, from the column `cell` of any table.
            replicate: The replicate's number, from 0.
            trust_code: Whether to import and run the code that the stored config names.

        Returns:
            The named tuple `(X, y, beta)`.
        """
        validation.validate_choice("cell", cell, self.cells["cell"])
        replicate = validation.validate_integer("replicate", replicate, 0, MAX_REPLICATES)
        if cell not in self._models:
            config = flatten_config(yaml.safe_load(self._directory.read_file("config.yaml")))
            user_code = self._user_code
            if validation.validate_bool("trust_code", trust_code):
                user_code = replace(user_code, is_trusted=True)
            self._models[cell] = rebuild_model(cell, config, self._read_manifest(), user_code)
        with limit_blas_threads():
            verify_draws(self._models[cell])
            sample = self._models[cell].create_population().draw_sample(replicate)
        return Replay(sample.X, sample.y, sample.beta)

    def export(self, folder: str | os.PathLike[str]) -> "Study":
        """Copy the study and only its own replicates, so that `load` can open it elsewhere.

        Args:
            folder: The destination: a directory, or a URI that `pyarrow.fs` opens.

        Returns:
            The copy.
        """
        headers = list(self._iter_headers())
        source, destination = (
            ReplicateStore(self._directory.root),
            ReplicateStore(StorageDirectory(folder)),
        )
        destination.write_format_marker()
        for header, count in headers:
            for block, replicates in source.iter_blocks(header, count):
                destination.write_part(
                    header, block, parts.encode_part(header, replicates), is_complete=False
                )
        directory = StudyDirectory(destination.directory, self._directory.name)
        self._directory.copy_to(directory)
        copy = Study(self.tables, directory, user_code=self._user_code)
        copy._models = self._models
        return copy

    def _read_manifest(self) -> dict[str, Any]:
        if (manifest := self._directory.read_manifest()) is None:
            raise InputError(f"{self.path} holds no finished study.")
        return manifest

    def _iter_headers(self) -> Iterator[tuple[parts.PartHeader, int]]:
        """Yield the Parquet header and the replicate count of each cell."""
        manifest = self._read_manifest()
        if not self._directory.prefix.startswith("studies/"):
            raise InputError(
                f"{self.path} was moved away from its replicates. Load it from OUTPUT/studies, "
                "where study.export makes a copy that has them."
            )
        for keys in self.cells[["cell", *KEY_COLUMNS, "replicates"]].to_dict("records"):
            lam = np.array(manifest["lam_grids"][manifest["lam_grid_of"][keys["cell"]]])
            offset = manifest.get("test_error_offsets", {}).get(keys["cell"])
            yield parts.PartHeader(keys, lam, offset), keys.pop("replicates")


def load(
    path: str | os.PathLike[str],
    *,
    config_dir: ConfigDirectory = None,
    trust_code: bool = False,
    **objects: Any,
) -> Study:
    """Open a stored study. No code that the study names is run, unless you pass or trust it.

    Args:
        path: The study's directory or URI, or an `output` or export that holds just one study.
        config_dir: The directory of your own options, if `replay` needs them.
        trust_code: Whether `replay` may import and run the code that the stored config names.
            Set it only for a study whose source you trust.
        **objects: The code that `replay` needs, under the keywords of `run`: `design=my_draw`.

    Returns:
        The study.
    """
    storage = StorageDirectory(path)
    if storage.has_file(MANIFEST_NAME):
        directory = _locate_in_output(os.fspath(path), storage)
    elif len(names := storage.list_names("studies")) == 1:
        directory = StudyDirectory(storage, names[0])
    else:
        hint = f"It holds these studies: {', '.join(names)}." if names else ""
        raise InputError(
            f"{storage.display_path} is not a study's directory, OUTPUT/studies/NAME. {hint}"
        )
    ReplicateStore(directory.root)  # Raises an error for a newer format.
    if (manifest := directory.read_manifest()) is None:
        raise InputError(f"{storage.display_path} holds no finished study. Run its command again.")
    user_code = UserCode(objects, config_dir, validation.validate_bool("trust_code", trust_code))
    return Study(read_tables(directory, manifest), directory, user_code=user_code)


def _locate_in_output(location: str, storage: StorageDirectory) -> StudyDirectory:
    """Return the study's directory relative to its `output` or, if it was moved, to its parent."""
    uri = urlsplit(location)
    path = PurePosixPath(storage.root if storage.is_local else uri.path)
    root = path.parents[1] if path.parent.name == "studies" else path.parent
    root_storage = StorageDirectory(
        root if storage.is_local else urlunsplit(uri._replace(path=str(root)))
    )
    return StudyDirectory(root_storage, path.name, str(path.relative_to(root)))
