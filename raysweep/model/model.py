"""A model: a design and the parameters that together determine the distribution of a sample."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from raysweep import validation
from raysweep.errors import InputError
from raysweep.hashing.fingerprint import compute_fingerprint
from raysweep.model.channel import LABEL_NAMES, Channel
from raysweep.model.covariances import Identity
from raysweep.model.designs.base import Design
from raysweep.model.parameters import ModelParameters
from raysweep.model.population import Population


@dataclass(frozen=True)
class _DesignField:
    """The last base class of `Model`, which makes `design` the first positional argument."""

    design: Design


@dataclass(frozen=True)
class Model(ModelParameters, _DesignField):
    """A `design`, followed by the arguments of `ModelParameters`, validated against each other.

    `user_twin` is the design that replaces the Gaussian twin. It does not enter the id.
    """

    user_twin: Design | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.labels, Channel):
            validation.validate_choice("labels", self.labels, (*LABEL_NAMES, "MODULE.FUNCTION"))
        elif not (self.has_simulated_labels or self.design.has_target):
            raise InputError(
                f"design={self.design.name} has its own labels. Remove the key labels."
            )
        elif self.outputs > 1:
            raise InputError(f"A labels function has one output; got outputs={self.outputs}.")
        if self.design.has_intrinsic_covariance and self.covariance != Identity():
            raise InputError(
                f"design={self.design.name} has a covariance of its own, so it cannot take "
                f"covariance={self.covariance.name}. Use covariance=identity."
            )
        if self.outputs > 1:
            if self.design.has_target:
                raise InputError(f"A target is one output; got outputs={self.outputs}.")
            if self.has_class_labels:
                raise InputError("Class labels have one output. Use outputs=1 or labels=linear.")
            name = f"With {self.outputs} outputs, noise.correlation"
            validation.validate_number(
                name, self.noise.correlation, -1 / (self.outputs - 1), strict=True
            )
        if self.signal.snr is not None and self.noise.scale == 0:
            raise InputError("signal.snr needs a noise.scale above 0.")
        self.design.validate_parameters(self)
        self.covariance.validate_column_count(self.p)
        self.signal.validate_shape(self.p, self.outputs)

    @property
    def row_count(self) -> int:
        """The number of rows of X, which exceeds n if each sample contributes several."""
        return self.n * self.design.rows_per_sample

    @property
    def has_simulated_labels(self) -> bool:
        """Whether the option `labels` generates the labels from a true score."""
        return self.design.has_beta or self.design.has_latent_teacher

    @property
    def has_class_labels(self) -> bool:
        design = self.design
        return design.has_class_labels or (self.has_simulated_labels and super().has_class_labels)

    @cached_property
    def noise_variance(self) -> float:
        """The variance of the simulated noise of one row, summed over the outputs."""
        return self.design.compute_noise_variance(self) if self._uses_noise else 0.0

    @property
    def has_noise(self) -> bool:
        """Whether the labels are x·β0 plus noise."""
        return self.design.has_beta and self._uses_noise

    @property
    def _uses_noise(self) -> bool:
        return self.has_simulated_labels and self.labels == "linear"

    @cached_property
    def id(self) -> str:
        """A hash of the parameters that affect the samples; unused parameters are excluded."""
        noise = self.noise if self._uses_noise else None
        signal = None if self.design.has_target or self.design.has_latent_teacher else self.signal
        snr_scale = None if signal is None or signal.snr is None else self.noise.scale
        labels = self.labels if self.has_simulated_labels else None
        sizes = self.n, self.p, self.outputs, self.design.get_draw_digest(self.n, self.p)
        return compute_fingerprint(
            self.design, self.covariance, signal, noise, snr_scale, labels, sizes, self.seed
        )

    def identity(self) -> object:
        return self.id

    @cached_property
    def twin(self) -> "Model":
        """The model with the same mean, covariance, signal and noise draws; Gaussian by default."""
        design, covariance = self.user_twin, self.design.get_twin_covariance(self)
        if design and design.has_intrinsic_covariance:
            covariance = Identity()
        return replace(self, design=design or self.design.twin_design, covariance=covariance)

    def create_population(self) -> Population:
        """Compute the arrays that all replicates share, such as Σ and β0."""
        return self.design.create_population(self)
