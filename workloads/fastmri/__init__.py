"""A U-Net that recovers a knee MRI image from a quarter of its measurements."""

import dataclasses

from algorithmic_efficiency.errors import unknown_name
from algorithmic_efficiency.spec import LossType
from algorithmic_efficiency.workload_spec import WorkloadSpec

ACTIVATIONS = ("leaky_relu", "tanh")
NORMS = ("instance", "layer")
LEAKY_SLOPE = 0.2
INSTANCE_NORM_EPSILON, LAYER_NORM_EPSILON = 1e-5, 1e-6


@dataclasses.dataclass(frozen=True, kw_only=True)
class UNetConfig:
    # At full resolution. Each level doubles them.
    channels: int = 32
    # How often the image is halved.
    levels: int = 4
    activation: str = "leaky_relu"
    # After the 3 x 3 convolutions. The transposed ones always have instance norm.
    norm: str = "instance"

    def __post_init__(self) -> None:
        if self.activation not in ACTIVATIONS:
            raise unknown_name("activation", self.activation, ACTIVATIONS)
        if self.norm not in NORMS:
            raise unknown_name("norm", self.norm, NORMS)

    @property
    def widths(self) -> list[int]:
        """Returns the number of channels at each level of the U-Net, from the top down."""
        return [self.channels << level for level in range(self.levels + 1)]


_FASTMRI = WorkloadSpec(
    name="fastmri",
    base="fastmri",
    summary="U-Net on 42k slices of single-coil knee MRI (fastMRI)",
    dataset="fastmri",
    model=UNetConfig(),
    loss_type=LossType.MEAN_ABSOLUTE_ERROR,
    eval_batch_size=256,
    max_eval_shard_size=32,
    num_eval_train_examples=3584,
    compile_by_default=True,
    compile_loss=True,
)


SPECS = (
    _FASTMRI,
    _FASTMRI.variant("model_size", "with more channels and fewer levels", channels=64, levels=3),
    _FASTMRI.variant("tanh", "with tanh", activation="tanh"),
    _FASTMRI.variant("layernorm", "with layer norm", norm="layer"),
    dataclasses.replace(
        _FASTMRI,
        name="fastmri_mini",
        summary="A narrow fastmri on slices of a real brain image, with simulated measurements",
        dataset="fastmri_mini",
        bundled_data=True,
        model=UNetConfig(channels=8, levels=2),
        batch_size=4,
        eval_batch_size=32,
        num_eval_train_examples=32,
        compile_by_default=False,
    ),
)
