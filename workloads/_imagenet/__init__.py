"""ImageNet, for `imagenet_resnet` and `imagenet_vit`: its preparation and its input pipeline."""

from algorithmic_efficiency.errors import InputError, require_extra

CLASSES = 1000
SIDE = 224
MEAN = (0.485 * 255, 0.456 * 255, 0.406 * 255)
STDDEV = (0.229 * 255, 0.224 * 255, 0.225 * 255)
_SIDES = range(8, 1025)


def check_side(side: int) -> None:
    if side not in _SIDES:
        raise InputError(f"image_side is {side}. Choose {_SIDES[0]} to {_SIDES[-1]:,} pixels.")


def require_libraries() -> None:
    require_extra("images", "Reading ImageNet's images", "simplejpeg", "cv2", "scipy", "PIL")
