"""Build the model and the cell of a grid point."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from raysweep import validation
from raysweep.config.function_keys import is_function_target, load_function, name_function
from raysweep.config.grid import Grid, compute_column_count
from raysweep.config.inference_options import configure_intervals, get_metric_parameters
from raysweep.config.keys import (
    GENERAL_DEFAULTS,
    GROUPS,
    TARGET,
    FlatConfig,
    flatten_config,
    get_subtree,
    parse_option_key,
    unflatten_config,
)
from raysweep.config.object_options import is_user_target, name_target
from raysweep.config.tuning import add_criteria, parse_tuning_rules
from raysweep.config.user_theory import UserTheory
from raysweep.config.user_twin import parse_twin
from raysweep.errors import InputError
from raysweep.metrics import OPTIONAL_METRICS, Metric, resolve_optional_metrics
from raysweep.metrics.fit import FitSpec
from raysweep.metrics.user_trial import expand_metric
from raysweep.model.covariances import Covariance, ExplicitCovariance
from raysweep.model.designs.base import Design
from raysweep.model.designs.blocks import scale_block_size
from raysweep.model.lam import parse_lam_grid
from raysweep.model.losses import resolve_loss
from raysweep.model.model import Model
from raysweep.model.noise import Noise
from raysweep.model.penalties import resolve_penalty
from raysweep.model.signal import Signal
from raysweep.plugins.design import admit_dependent_rows, create_custom_design
from raysweep.plugins.loading import get_object_name, instantiate_target, resolve_target
from raysweep.simulation.cell import Cell
from raysweep.solvers.estimator import Estimator, Penalized
from raysweep.solvers.gradient_descent import choose_step_size
from raysweep.solvers.user_estimator import UserEstimator, create_user_estimator

MAX_OUTPUTS = 100
MAX_COLUMNS = 10**7
MAX_ENTRIES = 2 * 10**9
MAX_BASE_DEPTH = 4
TARGET_LAM_GRID = "log:0.001:100:30"
STEP_SIZE_KEY = "estimator.gradient_descent.step_size"


class CellBuilder:
    """Builds the cells of `grid`, and constructs each distinct component once.

    `objects` holds the user's Python objects under their targets. Methods that take `used` record
    in it the parameters that they read.
    """

    def __init__(self, grid: Grid, objects: Mapping[str, Any]) -> None:
        self.grid, self.objects = grid, objects
        self.config, self.registry = grid.config, grid.registry
        self._components: dict[str, Any] = {}
        self.tuning_rules = parse_tuning_rules(self.config["tune"])

    @cached_property
    def _optional_metrics(self) -> tuple[Metric, ...]:
        entries = list(validation.to_tuple(self.config["metrics"] or ()))
        # A built-in metric that several entries request is one object, and is computed once.
        metrics = [
            metric
            for entry in entries
            for metric in resolve_optional_metrics(self.objects.get(str(entry), entry))
        ]
        leading, names = self.config["metric"], [metric.name for metric in metrics]
        if leading in list(OPTIONAL_METRICS) and leading not in names:
            metrics.append(OPTIONAL_METRICS[leading])
        return tuple(dict.fromkeys(metrics))

    @cached_property
    def user_theory(self) -> UserTheory:
        return UserTheory(self.config, self.objects)

    @cached_property
    def _default_step_size(self) -> float:
        """One value for the study, so that the iteration counts of its cells are comparable."""
        return choose_step_size(
            self.build_model(point, {})
            for point in self.grid.iter_points()
            if point["estimator"] == "gradient_descent"
        )

    def _get_metrics(self, spec: FitSpec) -> tuple[Metric, ...]:
        """Return the optional metrics. A user's are tried on the first cell of each estimator."""

        def expand_metrics(estimator: Estimator) -> tuple[Metric, ...]:
            estimator.check(spec.model, spec.lam)
            return tuple(
                x for metric in self._optional_metrics for x in expand_metric(metric, spec)
            )

        return self._get_or_create("metrics", expand_metrics, {"estimator": spec.estimator})

    def _has_path(self, point: FlatConfig) -> bool:
        """Return whether any estimator of the study depends on `lam`."""
        points = (point | {"estimator": name} for name in self.grid.axes["estimator"])
        return any(self._build_estimator(other, {}).path_name for other in points)

    def build_cell(self, point: FlatConfig) -> tuple[Cell, FlatConfig]:
        """Return the cell of `point`, and every parameter that it uses."""
        used = {key: value for key, value in point.items() if parse_option_key(key) is None}
        model = self.build_model(point, used)
        is_lam_unset = point["lam"] is None
        point = _fill_unset_keys(point, used, _get_estimator_defaults(model.design))
        estimator = self._build_estimator(point, used)
        if is_lam_unset and not estimator.path_name and not self._has_path(point):
            point["lam"] = used["lam"] = 1
        elif is_lam_unset and estimator.default_path:
            point["lam"] = used["lam"] = estimator.default_path
        if point["estimator"] == "penalized" and point["penalty"] == "none":
            point["lam"] = used["lam"] = 0
        lam = self._get_or_create("lam", parse_lam_grid, {"lam": point["lam"]})
        lam = np.unique(estimator.round_path(lam))
        names = {group: str(used[group]) for group in GROUPS if group != "estimator"}
        names |= {"twin": used["twin"]} if model.user_twin else {}
        controls = validation.validate_bool("controls", point["controls"])
        design, n, p = model.design, model.n, model.p
        used |= {"n": n, "p": p, "ratio": point["ratio"] or p / n}
        used["path_name"] = estimator.path_name
        used["signal.nonzeros"] = model.signal.count_nonzeros(p)
        if design.has_target:
            used |= {key: None for key in used if key.startswith(("signal.", "noise."))}
            used["labels"] = "real"
        if design.has_latent_teacher:
            used |= {key: None for key in used if key.startswith("signal.")}
        used |= {
            f"design.{design.name}.{key}": value
            for key, value in design.get_derived_parameters(p).items()
        }
        spec = FitSpec(model, estimator, lam)
        metrics = add_criteria(self._get_metrics(spec), self.tuning_rules, point["folds"], spec)
        metrics = configure_intervals(metrics, point["confidence"])
        cell = Cell(model, estimator, lam, names, metrics, controls)
        used |= get_metric_parameters(cell)
        curves = self.user_theory.compute_curves(cell, used)
        return replace(cell, user_theory=curves) if curves else cell, used

    def build_model(self, point: FlatConfig, used: FlatConfig) -> Model:
        design = self._build_option("design", point["design"], point, used)
        if twin := self._build_twin(point, used):
            design, twin = (
                self._get_or_create("twin", admit_dependent_rows, {"design": item})
                for item in (design, twin)
            )
        covariance = self._build_option("covariance", point["covariance"], point, used)
        outputs = validation.validate_integer("outputs", point["outputs"], 1, MAX_OUTPUTS)
        default_column_count = design.column_count or covariance.column_count
        is_p_fixed = self.grid.is_n_swept_at_fixed_p(point, default_column_count)
        point = _fill_unset_keys(point, used, _get_model_defaults(design, is_p_fixed))
        signal = self._get_or_create("signal", Signal, _freeze_lists(get_subtree(point, "signal")))
        noise = self._get_or_create("noise", Noise, _freeze_lists(get_subtree(point, "noise")))
        n = validation.validate_integer("n", point["n"], 1, 100 * MAX_COLUMNS)
        p = compute_column_count(point, n, default_column_count or signal.get_column_count(outputs))
        row_count = n * design.rows_per_sample
        if self.config["replicates"] and row_count * p > MAX_ENTRIES:
            raise InputError(
                f"X would be {row_count:,} × {p:,}, or {row_count * p * 8 / 1e9:,.0f} GB; the "
                f"limit is {MAX_ENTRIES:,} entries. replicates=0 gives the theory alone."
            )
        validation.validate_integer("p", p, 1, MAX_COLUMNS)
        seed = validation.validate_integer("seed", point["seed"], 0, 2**63 - 1)
        labels = self._resolve_function("labels", point["labels"], used)
        return Model(design, n, p, covariance, signal, noise, labels, outputs, seed, user_twin=twin)

    def _resolve_function(self, key: str, value: Any, used: FlatConfig) -> Any:
        """Return the user's function that `value` refers to, or else `value`."""
        if not is_function_target(key, value):
            return value
        used[key] = name_function(value)
        return self._get_or_create(
            key, lambda target: load_function(key, target, self.objects), {"target": value}
        )

    def _build_twin(self, point: FlatConfig, used: FlatConfig) -> Design | None:
        if (choice := parse_twin(point)) is None:
            return None
        name, parameters = choice
        used["twin"] = name_target(name)
        if not is_user_target(name) and not name.startswith("<"):
            validation.validate_choice("twin", name, self.registry.list_files("design"))
            return self._build_option("design", {"name": name, **parameters}, point, used)
        return self._get_or_create(
            "twin",
            lambda **_: self._wrap_user_object("design", "twin", name, parameters),
            {"target": name, **parameters},
        )

    def _build_estimator(self, point: FlatConfig, used: FlatConfig) -> Estimator:
        name = point["estimator"]
        if name == "penalized":
            terms = {g: self._build_option(g, point[g], point, used) for g in ("loss", "penalty")}
            estimator = self._get_or_create("estimator", Penalized, terms)
        elif name == "gradient_descent":
            if point.get(STEP_SIZE_KEY) is None:
                point = point | {STEP_SIZE_KEY: self._default_step_size}
            terms = {g: self._build_option(g, point[g], point, used) for g in ("estimator", "loss")}
            estimator = self._get_or_create(
                name, lambda estimator, loss: replace(estimator, loss=loss), terms
            )
            used["penalty"] = name
        else:
            estimator = self._build_option("estimator", name, point, used)
            used["penalty"] = get_object_name(estimator.model) if name == "sklearn" else name
        if isinstance(estimator, UserEstimator):
            used["loss"] = estimator.name
            if (label := point["path_name"]) is not None:
                estimator = self._get_or_create(
                    "path_name",
                    lambda base, label: base.with_path_name(label),
                    {"base": estimator, "label": label},
                )
        if not validation.validate_bool("intercept", point["intercept"]):
            return estimator
        return self._get_or_create(
            "intercept", lambda base: base.with_intercept(), {"base": estimator}
        )

    def _build_option(
        self, group: str, choice: Any, point: FlatConfig, used: FlatConfig, depth: int = 0
    ) -> Any:
        """Construct `choice`: an option's name, or a mapping of its `name` and its parameters."""
        inline_parameters = dict(choice) if isinstance(choice, Mapping) else {"name": choice}
        name = inline_parameters.pop("name", None)
        key = f"{group}.{name}"
        node = get_subtree(point, key)
        if TARGET not in node:
            content = self.registry.get_file(group, name).content
            for parameter in inline_parameters:
                validation.validate_choice(
                    f"parameter of {key}", parameter, content.keys() - {TARGET}
                )
            node = flatten_config(content) | node
        if not isinstance(target := node.pop(TARGET, None), str):
            raise InputError(f"The file of {key} must give a {TARGET}: its class's dotted name.")
        used |= {f"{key}.{k}": value for k, value in node.items() if k not in inline_parameters}
        parameters = unflatten_config(node) | inline_parameters
        if not target.startswith("raysweep."):
            return self._get_or_create(
                key,
                lambda **_: self._wrap_user_object(group, key, target, parameters),
                {"target": target, **parameters},
            )
        if depth > MAX_BASE_DEPTH:
            raise InputError(f"{key}.base cannot be built on itself.")
        if "block_exponent" in parameters:
            n = validation.validate_integer(
                "n", GENERAL_DEFAULTS["n"] if point["n"] is None else point["n"]
            )
            size = scale_block_size(
                key, parameters["block_size"], parameters.pop("block_exponent"), n
            )
            parameters["block_size"] = size
            if isinstance(size, int):
                used |= {f"{key}.block_columns": size, f"{key}.block_fraction": size / n}
        parameters = {
            k: self._resolve_function(f"{key}.{k}", v, used) for k, v in parameters.items()
        }
        if "base" in parameters:
            base = parameters["base"]
            parameters["base"] = self._build_option("design", base, point, used, depth + 1)
        if "covariances" in parameters:
            parameters["covariances"] = [
                self._build_option("covariance", x, point, used) if isinstance(x, str | dict) else x
                for x in validation.to_tuple(parameters["covariances"])
            ]
        option_class = self._get_or_create(key, partial(resolve_target, key), {"target": target})
        return self._get_or_create(key, option_class, _freeze_lists(parameters))

    def _wrap_user_object(self, group: str, key: str, target: str, parameters: FlatConfig) -> Any:
        """Convert the user's class, function or object to an option of `group`."""
        if target.startswith("<") and target not in self.objects:
            keyword = key.partition(".")[0]
            raise InputError(f"{key} was a Python object. Pass it again, as {keyword}=….")
        source = self.objects.get(target, target)
        if group == "design":
            if isinstance(source, Design) and parameters:
                raise InputError(
                    f"{key} is a Python object, so pass {min(parameters)} to it instead."
                )
            return (
                source
                if isinstance(source, Design)
                else create_custom_design(source, parameters, key)
            )
        instance = instantiate_target(key, source, parameters)
        if group == "estimator":
            return create_user_estimator(instance)
        if group == "covariance":
            if isinstance(instance, Covariance):
                return instance
            return ExplicitCovariance(
                validation.validate_array(key, instance, 1, 2).copy(), "covariance"
            )
        return resolve_loss(instance) if group == "loss" else resolve_penalty(instance)

    def _get_or_create(self, key: str, factory: Callable[..., Any], parameters: FlatConfig) -> Any:
        # Components are created once, so `id` distinguishes those among the parameters.
        cache_key = key + json.dumps(parameters, default=id)
        if cache_key not in self._components:
            try:
                self._components[cache_key] = factory(**parameters)
            except InputError as error:
                raise _qualify_parameter_name(error, key, parameters) from error.__cause__
        return self._components[cache_key]


def _get_model_defaults(design: Design, is_n_swept_at_fixed_p: bool) -> FlatConfig:
    is_table = design.is_finite_table
    return {
        "n": design.default_sample_count,
        "signal.placement": "random" if is_table else GENERAL_DEFAULTS["signal.placement"],
        # With β0 = b/√n, the signal would shrink as n grows.
        "signal.normalizer": "p" if is_table or is_n_swept_at_fixed_p else "n",
    }


def _get_estimator_defaults(design: Design) -> FlatConfig:
    return {
        "loss": "logistic" if design.has_target and design.has_class_labels else "squared",
        "lam": TARGET_LAM_GRID if design.has_target else GENERAL_DEFAULTS["lam"],
        "intercept": design.has_target,
    }


def _fill_unset_keys(point: FlatConfig, used: FlatConfig, defaults: FlatConfig) -> FlatConfig:
    """Return `point` with `defaults` for its keys that are None, and record them in `used`."""
    filled = {key: value for key, value in defaults.items() if point[key] is None}
    used |= filled
    return point | filled


def _freeze_lists(value: Any) -> Any:
    """Convert lists to tuples, so that components are hashable. Users' `params` are unchanged."""
    if isinstance(value, dict):
        return {
            key: item if key == "params" else _freeze_lists(item) for key, item in value.items()
        }
    return tuple(map(_freeze_lists, value)) if isinstance(value, list) else value


def _qualify_parameter_name(error: InputError, key: str, parameters: FlatConfig) -> InputError:
    """If the message starts with one of `parameters`, prefix that name with `key`."""
    tokens = str(error).split(" ")
    index = int(tokens[0] == "Unknown")
    if tokens[index] in parameters and tokens[index] != key:
        tokens[index] = f"{key}.{tokens[index]}"
    return InputError(" ".join(tokens))
