"""The available experiments and options: raysweep's YAML files, and those in --config-dir."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from raysweep import validation
from raysweep.config.keys import FlatConfig, flatten_config
from raysweep.errors import InputError

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# conf/ is inside the package in a wheel, and beside it in a checkout.
CONF_DIRECTORY = _PACKAGE_DIRECTORY / "conf"
if not CONF_DIRECTORY.is_dir():
    CONF_DIRECTORY = _PACKAGE_DIRECTORY.parent / "conf"


@dataclass(frozen=True)
class ConfigFile:
    """One YAML file. Its description is its first comment after the `@package` line."""

    path: Path

    @cached_property
    def _text(self) -> str:
        return self.path.read_text(encoding="utf-8-sig", errors="replace")

    @cached_property
    def package(self) -> str | None:
        """The key under which Hydra inserts the file's content."""
        header = re.search(r"^#\s*@package\s+(\S+)", self._text, re.MULTILINE)
        return header[1] if header else None

    @property
    def description(self) -> str:
        comments = (line[1:].strip() for line in self._text.splitlines() if line.startswith("#"))
        return next((comment for comment in comments if not comment.startswith("@")), "")

    @cached_property
    def content(self) -> dict[str, Any]:
        return yaml.safe_load(self._text) or {}


class ConfigRegistry:
    """The config files of each group, including those in the user's `config_dir`."""

    def __init__(self, config_dir: Path | None = None) -> None:
        if config_dir is not None and not config_dir.is_dir():
            raise InputError(f"--config-dir must be a directory; there is none at {config_dir}.")
        self.config_dir = config_dir
        self._root_file = ConfigFile(CONF_DIRECTORY / "config.yaml")
        self._files_by_group: dict[str, dict[str, ConfigFile]] = {}

    @cached_property
    def defaults(self) -> FlatConfig:
        """The default of every key outside the groups."""
        return flatten_config({k: v for k, v in self._root_file.content.items() if k != "defaults"})

    @cached_property
    def default_options(self) -> dict[str, Any]:
        """The default option or options of each group."""
        selections = self._root_file.content["defaults"][1:]
        return {group: names for item in selections for group, names in item.items()}

    def list_files(self, group: str) -> dict[str, ConfigFile]:
        """Return the files of `group` by option name."""
        if group not in self._files_by_group:
            roots = filter(None, (CONF_DIRECTORY, self.config_dir))
            paths = (path for root in roots for path in sorted(root.glob(f"{group}/*.yaml")))
            self._files_by_group[group] = {path.stem: ConfigFile(path) for path in paths}
        return self._files_by_group[group]

    def get_file(self, group: str, name: Any) -> ConfigFile:
        """Return the file of the option `name`, or raise InputError if Hydra would misread it."""
        files = self.list_files(group)
        file = files[validation.validate_choice(group, name, files)]
        packaged_path = CONF_DIRECTORY / group / file.path.name
        if packaged_path.exists() and not packaged_path.samefile(file.path):
            # Hydra would silently use the packaged file.
            raise InputError(f"{file.path} has the name of a built-in {group}. Rename it.")
        package = "_global_" if group == "experiment" else f"{group}.{name}"
        if file.package != package:
            raise InputError(f"{file.path} must begin with the line: # @package {package}")
        return file
