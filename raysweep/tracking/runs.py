"""Write a study's parent run and child runs through MLflow's client.

Every write is idempotent. A point's timestamp is the start time of its run, so a store that already
has the point ignores it. MLflow cannot overwrite a curve, so a run whose values changed is
replaced. A run is identified by its key: a cell id, or `PARENT_KEY`.
"""

import functools
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import mlflow
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from raysweep.tracking import records
from raysweep.tracking.records import PARENT_KEY, Point, RunRecord

_REPLICATES_METRIC = "progress/replicates"
_STUDY_TAG, _STUDY_HASH_TAG, _CELL_TAG = "raysweep.study", "raysweep.key", "raysweep.cell"
_STATUS_TAG, _PARENT_TAG = "raysweep.status", "mlflow.parentRunId"
_POINTS_HASH_TAG, _ARTIFACTS_HASH_TAG = "raysweep.digest", "raysweep.files"
_OVERVIEW_HASH_TAG, _DESCRIPTION_TAG = "raysweep.overview", "mlflow.note.content"
_MLFLOW_STATUSES = {"finished": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}
# Metrics, parameters and tags per request. MLflow allows 1,000 values, 100 of them non-metrics.
_BATCH_SIZES = (900, 50, 50)


@dataclass
class RunState:
    """The cached state of a run.

    `is_owned` is true if this process set it to RUNNING, and `has_points` if it logged its curves.
    """

    id: str
    start_time: int
    status: str
    tags: dict[str, str]
    parameter_keys: set[str]
    replicate_count: int
    is_owned: bool = False
    has_points: bool = False

    @classmethod
    def from_mlflow(cls, run: mlflow.entities.Run) -> Self:
        info, data = run.info, run.data
        count = int(data.metrics.get(_REPLICATES_METRIC, 0))
        return cls(info.run_id, info.start_time, info.status, data.tags, set(data.params), count)


class RunWriter:
    """Writes the runs of the study `study_name`. `send_reply` is called after each request."""

    def __init__(self, uri: str, study_name: str, send_reply: Callable[..., None]) -> None:
        self.uri, self._study_name, self._send_reply = uri, study_name, send_reply
        # Unlike the name, a hash needs no quoting in a search filter.
        self._study_hash = records.compute_digest(study_name.encode())
        # Parts of MLflow use the global URI, which must not refer to a rejected store.
        mlflow.set_tracking_uri(uri)
        self._client = mlflow.MlflowClient(uri)
        self._serves_artifacts = uri.startswith(("http", "databricks"))
        self.experiment_id = ""
        self._runs: dict[str, RunState] = {}
        self._search_cache: dict[str, list[RunState]] | None = None

    @property
    def parent_id(self) -> str:
        return self._runs[PARENT_KEY].id

    @property
    def overview_digest(self) -> str | None:
        """The digest of the parent's final overview, or None if it has none."""
        return self._runs[PARENT_KEY].tags.get(_OVERVIEW_HASH_TAG)

    def load_runs(self, experiment: str, artifact_directory: Path | None) -> None:
        """Read the study's runs. If a key has several runs, every writer uses the oldest.

        The experiment is created if it is missing, with its artifacts in `artifact_directory`.
        """
        directory = None if self._serves_artifacts else artifact_directory
        self.experiment_id = self.experiment_id or self._open_experiment(experiment, directory)
        owned_ids = {run.id for run in self._runs.values() if run.is_owned}
        self._search_cache = self._search_runs()
        self._runs = {key: runs[0] for key, runs in self._search_cache.items()}
        for run in self._runs.values():
            run.is_owned = run.id in owned_ids

    def start_run(self, key: str, name: str, parameters: Mapping[str, str]) -> None:
        """Create or reopen the run `key`, unless it has already finished."""
        run = self._runs.get(key) or self._create_run(key, name, {})
        if run.status in ("KILLED", "FAILED"):
            self._call_client("update_run", run.id, status="RUNNING")
            run.status, run.is_owned = "RUNNING", True
        if run.status == "RUNNING":
            self._log_batch(run, [], parameters, {_STATUS_TAG: "running"})

    def log_progress(self, key: str, replicate_count: int, means: Mapping[str, Any]) -> None:
        """Log the running `means` at step `replicate_count`, if this process owns the run."""
        run = self._runs[key]
        if run.is_owned and run.status == "RUNNING" and replicate_count > run.replicate_count:
            values = {f"progress/{records.sanitize_key(name)}": means[name] for name in means}
            values[_REPLICATES_METRIC] = replicate_count
            points = records.filter_finite((name, replicate_count, values[name]) for name in values)
            self._log_batch(run, points, {}, {})
            run.replicate_count = replicate_count

    def write_record(self, key: str, name: str, parameters: Mapping, record: RunRecord) -> None:
        """Write `record` to the run `key`. A child run then ends; the parent ends in `end_runs`."""
        digest, run = record.hash_points(), self._runs.get(key)
        if run and run.tags.get(_POINTS_HASH_TAG, digest) != digest:
            self._call_client("delete_run", run.id)
            run = None
        tags = {_POINTS_HASH_TAG: digest} | record.tags
        tags |= {} if key == PARENT_KEY else {_STATUS_TAG: "finished"}
        run = run or self._create_run(key, name, tags)
        if run.status != "FINISHED":
            self._log_batch(run, [] if run.has_points else record.points, parameters, tags)
            run.has_points = True
            if key != PARENT_KEY:
                self._end_run(run, "finished")
        digest = record.hash_artifacts()
        if record.artifacts and run.tags.get(_ARTIFACTS_HASH_TAG) != digest:
            for path, directory in record.artifacts.items():
                self._call_client("log_artifact", run.id, str(path), directory)
            self._log_batch(run, [], {}, {_ARTIFACTS_HASH_TAG: digest})

    def has_final_overview(self) -> bool:
        """Return whether the parent has its final overview, which another writer may have added."""
        if self.overview_digest:
            return True
        run = self._call_client("get_run", self.parent_id)
        return _OVERVIEW_HASH_TAG in run.data.tags or run.info.status == "FINISHED"

    def write_overview(
        self, artifacts: Mapping[str, bytes], description: str, digest: str | None
    ) -> None:
        """Replace the parent's overview. `digest` is None unless the overview is final."""
        with tempfile.TemporaryDirectory(prefix="raysweep-") as directory:
            for name, content in artifacts.items():
                (path := Path(directory, name)).parent.mkdir(exist_ok=True)
                path.write_bytes(content)
                # Only `log_artifact`, not `log_artifacts`, replaces a local file atomically.
                parent = name.rpartition("/")[0] or None
                self._call_client("log_artifact", self.parent_id, str(path), parent)
        tags = {_DESCRIPTION_TAG: description} | ({_OVERVIEW_HASH_TAG: digest} if digest else {})
        self._log_batch(self._runs[PARENT_KEY], [], {}, tags)

    def end_runs(self, status: str) -> None:
        """End the open runs with `status`, the parent last."""
        for key in sorted(self._runs, reverse=True):
            run = self._runs[key]
            is_open = run.status != "FINISHED" if key == PARENT_KEY else run.status == "RUNNING"
            if not is_open or (status == "finished" and key != PARENT_KEY):
                continue
            # Another writer of the same study may have finished the run in the meantime.
            if status == "finished" or self._get_run_info(run).status != "FINISHED":
                self._end_run(run, status)

    def merge_duplicates(self) -> str:
        """Delete the duplicate runs of concurrent writers, and link every child to one parent.

        The oldest run of a key is never deleted, so two writers cannot delete each other's runs.

        Returns:
            The id of the remaining parent.
        """
        runs_by_key = self._search_cache or self._search_runs()
        for oldest, *duplicates in runs_by_key.values():
            for run in duplicates:
                if oldest.status == "FINISHED" or run.status in ("KILLED", "FAILED"):
                    self._delete_run(run)
        parent_id = runs_by_key[PARENT_KEY][0].id
        for key, (oldest, *_) in runs_by_key.items():
            if key != PARENT_KEY and oldest.tags.get(_PARENT_TAG) != parent_id:
                self._call_client("set_tag", oldest.id, _PARENT_TAG, parent_id)
        return parent_id

    def _delete_run(self, run: RunState) -> None:
        """Delete `run`. It is not an error if another writer has already deleted it."""
        try:
            self._call_client("delete_run", run.id)
        except MlflowException:
            if self._get_run_info(run).lifecycle_stage != "deleted":
                raise

    def _get_run_info(self, run: RunState) -> mlflow.entities.RunInfo:
        return self._call_client("get_run", run.id).info

    def _call_client(self, method: str, *args: Any, **kwargs: Any) -> Any:
        if not method.startswith(("get_", "search_")):
            self._search_cache = None
        result = getattr(self._client, method)(*args, **kwargs)
        self._send_reply()
        return result

    def _open_experiment(self, name: str, artifact_directory: Path | None) -> str:
        """Return the id of the experiment `name`. Another writer may create it concurrently."""
        get_experiment = functools.partial(self._call_client, "get_experiment_by_name", name)
        if (experiment := get_experiment()) is None:
            try:
                location = artifact_directory and artifact_directory.as_uri()
                return self._call_client("create_experiment", name, location)
            except MlflowException:
                if (experiment := get_experiment()) is None:
                    raise
        if experiment.lifecycle_stage == "deleted":
            raise LookupError(f"mlflow.experiment={name!r} was deleted; restore it or use another")
        return experiment.experiment_id

    def _search_runs(self) -> dict[str, list[RunState]]:
        """Return the study's runs by key, oldest first."""
        query = [self.experiment_id], f"tags.`{_STUDY_HASH_TAG}` = '{self._study_hash}'"
        pages = [self._call_client("search_runs", *query)]
        while pages[-1].token:
            pages.append(self._call_client("search_runs", *query, page_token=pages[-1].token))
        runs = [RunState.from_mlflow(run) for page in pages for run in page]
        runs_by_key = defaultdict(list)
        for run in sorted(runs, key=lambda run: (run.start_time, run.id)):
            runs_by_key[run.tags.get(_CELL_TAG, PARENT_KEY)].append(run)
        return dict(runs_by_key)

    def _create_run(self, key: str, name: str, tags: dict[str, str]) -> RunState:
        tags = tags | {_STUDY_TAG: self._study_name, _STUDY_HASH_TAG: self._study_hash}
        if key != PARENT_KEY:
            tags |= {_CELL_TAG: key, _PARENT_TAG: self._runs[PARENT_KEY].id}
        entity = self._call_client("create_run", self.experiment_id, tags=tags, run_name=name[:240])
        self._runs[key] = run = RunState.from_mlflow(entity)
        run.is_owned = True
        return run

    def _log_batch(
        self, run: RunState, points: list[Point], parameters: Mapping, tags: Mapping
    ) -> None:
        """Log `points`, and the new parameters and tags. MLflow forbids changing a parameter."""
        entities: tuple[list, list, list] = (
            [Metric(key, value, run.start_time, step) for key, step, value in points],
            [Param(key, parameters[key]) for key in parameters if key not in run.parameter_keys],
            [RunTag(key, value) for key, value in tags.items() if run.tags.get(key) != value],
        )
        while any(entities):
            batch = [items[:size] for items, size in zip(entities, _BATCH_SIZES, strict=True)]
            self._call_client("log_batch", run.id, *batch)
            for items, size in zip(entities, _BATCH_SIZES, strict=True):
                del items[:size]
        run.parameter_keys |= set(parameters)
        run.tags |= tags

    def _end_run(self, run: RunState, status: str) -> None:
        self._log_batch(run, [], {}, {_STATUS_TAG: status})
        self._call_client("set_terminated", run.id, _MLFLOW_STATUSES[status])
        run.status = _MLFLOW_STATUSES[status]
