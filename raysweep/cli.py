"""The command line."""

import argparse
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import yaml

from raysweep import runner
from raysweep.config.keys import GROUPS, unflatten_config
from raysweep.config.overrides import expand_multirun
from raysweep.config.registry import ConfigRegistry
from raysweep.config.spec import compose_config, create_registry
from raysweep.errors import InputError, RaysweepError
from raysweep.redact import redact_config, redact_text
from raysweep.version import __version__

EXAMPLES = """\
examples:
  python -m raysweep +experiment=functional
  python -m raysweep 'design=[additive,gwas]' 'n=[200,400,800]' ratio=1.5
  python -m raysweep design=additive '+grid.noise.scale=[0.5,1]' precision=0.01
  python -m raysweep +experiment=functional ray.address=auto
"""


def run_program() -> NoReturn:
    """Run `main` in a dedicated process, and exit with its status."""
    # A full collection traverses every library's objects; the ones at exit would take a second.
    gc.set_threshold(100_000, 10, 100)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Its encoding may lack λ.
    exit_status = main()
    gc.freeze()
    sys.exit(exit_status)


def main(arguments: Sequence[str] | None = None) -> int:
    """Return 0 if every replicate finished, 2 for invalid input, 128 + N for signal N, else 1."""
    parser = _build_parser()
    options = parser.parse_intermixed_args(arguments)
    try:
        registry, runs = create_registry(options.config_dir), [options.overrides]
        if options.multirun:
            runs = expand_multirun(options.overrides, registry)
        if options.help:
            print(parser.format_help(), _format_choices(registry), sep="\n")
        if options.list and not options.help:
            print(_format_option_list(registry))
        elif options.help or options.cfg:
            trees = [
                unflatten_config(redact_config(compose_config(run, {}, registry)[0]))
                for run in runs
            ]
            print(yaml.safe_dump_all(trees, sort_keys=False, allow_unicode=True), end="")
        else:
            return _run_studies(runs, options)
    except RaysweepError as error:
        if os.environ.get("HYDRA_FULL_ERROR"):
            raise
        print(f"Error: {redact_text(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as interrupt:
        is_sigterm = isinstance(interrupt, runner.SigtermInterrupt)
        return 128 + (signal.SIGTERM if is_sigterm else signal.SIGINT)
    return 0


def _run_studies(runs: list[list[str]], options: argparse.Namespace) -> int:
    specs = [runner.build_validated_spec(overrides, {}, options.config_dir) for overrides in runs]
    has_failures = False
    for overrides, spec in zip(runs, specs, strict=True):
        command = runner.format_command(overrides, {}, options.config_dir)
        if options.multirun:
            print(command)
        has_failures |= runner.run_study(spec, command).cells["failed"].any()
    return int(has_failures)


class _RedactingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(redact_text(message))


def _build_parser() -> argparse.ArgumentParser:
    parser = _RedactingParser(
        prog="python -m raysweep",
        description="Does an estimator, on your design, behave as the Gaussian theory says?",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
    )
    add = parser.add_argument
    add("overrides", nargs="*", metavar="KEY=VALUE", help="set any key of the config")
    add("-h", "--help", action="store_true", help="show this, the choices and the config")
    add("--list", action="store_true", help="list the experiments and options, a line for each")
    add("-c", "--cfg", choices=["job"], help="print the composed config instead of running")
    add("-m", "--multirun", action="store_true", help="run a study for each value of KEY=a,b")
    add("-cd", "--config-dir", type=Path, metavar="DIRECTORY", help="your experiments and options")
    add("--resolve", action="store_true", help=argparse.SUPPRESS)
    add("--version", action="version", version=f"raysweep {__version__}")
    return parser


def _format_choices(registry: ConfigRegistry) -> str:
    lines = [
        f"  {group}: {', '.join(registry.list_files(group))}" for group in ("experiment", *GROUPS)
    ]
    return "\n".join(["choices:", *lines, "", "config:"])


def _format_option_list(registry: ConfigRegistry) -> str:
    lines = []
    for group in ("experiment", *GROUPS):
        lines.append("+experiment=" if group == "experiment" else f"{group}=")
        lines += [
            f"  {name:22}{file.description}" for name, file in registry.list_files(group).items()
        ]
    return "\n".join(lines)
