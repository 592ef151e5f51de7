"""A U-Net of two levels, with pre-norm residual blocks."""

from algorithmic_efficiency.spec import Tensor
from algorithmic_efficiency.workloads._laptop.layers import Conv, Dense, Layer, Network, Norm, Ops

from . import COLOURS, UNetConfig


def build(config: UNetConfig) -> Network:
    width = config.width
    layers: dict[str, Layer] = {
        # The last channel of the input says which pixels are present.
        "stem_conv": Conv(COLOURS + 1, width),
        **_block_layers("encoder", width),
        "down_conv": Conv(width, 2 * width, stride=2),
        **_block_layers("middle", 2 * width),
        "up": Dense(2 * width, 4 * width),
        **_block_layers("decoder", width),
        "head": Conv(width, COLOURS, gain=0.1),
    }
    return Network(layers, _forward)


def _block_layers(name: str, width: int) -> dict[str, Layer]:
    return {
        f"{name}_norm": Norm(width),
        f"{name}_conv1": Conv(width, width),
        f"{name}_conv2": Conv(width, width, gain=0.5),
    }


def _block(ops: Ops, name: str, states: Tensor) -> Tensor:
    hidden = ops.layer(f"{name}_conv1", ops.layer(f"{name}_norm", states))
    return states + ops.layer(f"{name}_conv2", ops.gelu(hidden))


def _forward(ops: Ops, images: Tensor) -> Tensor:
    fine = _block(ops, "encoder", ops.layer("stem_conv", images))
    coarse = ops.layer("up", _block(ops, "middle", ops.layer("down_conv", fine)))
    # Each coarse pixel's channels become those of 2 x 2 fine pixels.
    enlarged = coarse.reshape(*coarse.shape[:3], 2, -1).swapaxes(2, 3).reshape(fine.shape)
    return ops.layer("head", _block(ops, "decoder", fine + enlarged))
