"""Add the tables that are computed from a study's verdicts and replicates as a whole."""

from collections.abc import Callable
from dataclasses import replace

from raysweep.analysis.tables import Tables
from raysweep.config.spec import StudySpec
from raysweep.errors import InputError
from raysweep.execution.tasks import build_header
from raysweep.store.replicate_store import ReplicateStore
from raysweep.study.diagnostics import build_diagnostics
from raysweep.study.exponents import fit_exponents


def add_supplements(
    spec: StudySpec, tables: Tables, store: ReplicateStore, log: Callable[[str], None]
) -> Tables:
    """Return `tables` with `diagnostics` and, if the config asks for them, `exponents`."""
    tables = replace(tables, diagnostics=build_diagnostics(spec.plan, tables))
    if not spec.exponent_keys:
        return tables
    counts = tables.cells.set_index("cell")["replicates"]
    headers = {key: (build_header(cell), counts[key]) for key, cell in spec.plan.cells.items()}
    try:
        return replace(tables, exponents=fit_exponents(tables, store, headers, spec.exponent_keys))
    except InputError as error:  # The study itself is complete, so it is saved.
        log(f"No exponents were fitted. {error}")
        return tables
