"""The parameters of a model other than its design, which are all that a design depends on."""

from dataclasses import dataclass, field, fields, replace

from raysweep.model.channel import Channel, is_class_valued
from raysweep.model.covariances import Covariance, Identity
from raysweep.model.noise import Noise
from raysweep.model.signal import Signal


@dataclass(frozen=True)
class ModelParameters:
    """The sizes of a sample, and the distribution of its labels given X.

    Args:
        n: The number of samples.
        p: The number of columns of X.
        covariance: The covariance that is applied to the rows of an isotropic design.
        signal: The true coefficients β0.
        noise: The noise of linear labels.
        labels: The function from the score x·β0 to the label: `linear`, `sign`, `logistic` or a
            user's channel.
        outputs: The number of columns of y.
        seed: The root of all random streams.
    """

    n: int
    p: int
    covariance: Covariance = field(default_factory=Identity)
    signal: Signal = field(default_factory=Signal)
    noise: Noise = field(default_factory=Noise)
    labels: str | Channel = "linear"
    outputs: int = 1
    seed: int = 0

    @property
    def has_class_labels(self) -> bool:
        """Whether the labels are ±1."""
        return is_class_valued(self.labels)

    def replace_covariance(self, covariance: Covariance) -> "ModelParameters":
        """Return a copy with another covariance, without the fields of a subclass."""
        values = {item.name: getattr(self, item.name) for item in fields(ModelParameters)}
        return replace(ModelParameters(**values), covariance=covariance)
