from tests.workloads.image_cases import ImageNetCase, ResNetCase


class Case(ImageNetCase, ResNetCase):
    slow = (
        "imagenet_resnet-jax",
        "imagenet_resnet_silu",
        "imagenet_resnet_gelu",
        "imagenet_resnet_large_bn_init",
    )
