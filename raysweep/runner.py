"""The entry point `run`, and the steps that it shares with the command line."""

import os
import shlex
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from raysweep.config.spec import ConfigDirectory, StudySpec, build_spec
from raysweep.errors import RaysweepError
from raysweep.plugins.loading import get_object_name
from raysweep.redact import redact_text
from raysweep.report.specs import validate_figures

if TYPE_CHECKING:
    from raysweep.study.study import Study


class SigtermInterrupt(KeyboardInterrupt):
    """Raised on SIGTERM, which ends a run in the same way as Ctrl-C."""


def run(*overrides: str, config_dir: ConfigDirectory = None, **keys: Any) -> "Study":
    """Run a study: simulate each design and its Gaussian twin, solve the theory, and compare them.

    Stored replicates are reused. Failed replicates raise nothing: see `Study.failures`.

    Args:
        *overrides: Settings as on the command line, such as "+experiment=gwas" or "n=[200,400]".
        config_dir: A directory of your own experiments and options.
        **keys: Any [config key](configuration.md), such as `n=[200, 400]`. Options and metrics
            can be [Python objects](extending.md): `design=my_draw`, `metrics=[my_metric]`.

    Returns:
        The finished study.
    """
    spec = build_validated_spec(overrides, keys, config_dir)
    return run_study(spec, format_command(overrides, keys, config_dir))


def build_validated_spec(
    overrides: Sequence[str], keys: Mapping[str, Any], config_dir: ConfigDirectory
) -> StudySpec:
    """Validate all of a study's input, before any slow import."""
    if sys.platform == "win32":
        raise RaysweepError("raysweep needs Linux or macOS. On Windows, run it in WSL.")
    spec = build_spec(overrides, keys, config_dir)
    metrics = dict.fromkeys(
        name for cell in spec.plan.requested_cells for name in cell.metric_names
    )
    validate_figures(spec.figures, spec.swept_keys, list(metrics))
    return spec


def run_study(spec: StudySpec, command: str) -> "Study":
    from raysweep.study.callbacks import StudyCallbacks
    from raysweep.study.staleness import resolve_generations

    # The callbacks start before the slow imports, so that MLflow is imported in parallel.
    with _handle_sigterm(), StudyCallbacks(spec := resolve_generations(spec)) as callbacks:
        from raysweep.study.pipeline import execute_study

        return execute_study(spec, command, callbacks)


def format_command(overrides: Sequence[str], keys: Mapping[str, Any], config_dir: Any) -> str:
    """Return the command or call that reproduces the study, without passwords and tokens."""
    if keys:
        keys = {**keys, "config_dir": config_dir} if config_dir else keys
        arguments = [
            *map(repr, overrides),
            *(f"{k}={_format_argument(v)}" for k, v in keys.items()),
        ]
        return f"raysweep.run({', '.join(map(redact_text, arguments))})"
    arguments = [*(("--config-dir", os.fspath(config_dir)) if config_dir else ()), *overrides]
    return shlex.join(["python", "-m", "raysweep", *map(redact_text, arguments)])


def _format_argument(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_argument, value))}]"
    if hasattr(value, "tolist"):
        return repr(value.tolist())
    text = repr(os.fspath(value) if isinstance(value, os.PathLike) else value)
    suffix = "" if hasattr(value, "__name__") else "(…)"
    return get_object_name(value) + suffix if text.startswith("<") or " at 0x" in text else text


@contextmanager
def _handle_sigterm() -> Iterator[None]:
    def raise_interrupt(*_: Any) -> None:
        raise SigtermInterrupt

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, raise_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler or signal.SIG_DFL)
