"""The batch sizes of the baselines, summed over all devices."""

BATCH_SIZES = {
    "criteo1tb": 262_144,
    "fastmri": 32,
    "imagenet_resnet": 1024,
    "imagenet_resnet_silu": 512,
    "imagenet_resnet_gelu": 512,
    "imagenet_vit": 1024,
    "librispeech_conformer": 256,
    "librispeech_deepspeech": 256,
    "ogbg": 512,
    "wmt": 128,
    "finewebedu_lm": 64,
    "mnist": 16,
    # No published submission has one. At this size, the step hint is 100 epochs of 50,000 images.
    "cifar": 1024,
}


def get_batch_size(workload_name: str) -> int:
    """Returns the baselines' batch size for a workload."""
    if workload_name not in BATCH_SIZES:
        # A ValueError makes the harness ask again with the name of the base workload.
        raise ValueError(f"No batch size for the workload {workload_name!r}.")
    return BATCH_SIZES[workload_name]
