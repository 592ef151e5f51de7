"""How format version 1 of summary.json and study.json recorded an identity."""

from collections.abc import Mapping
from typing import Any

# It used the phrases of its error messages as keys. Any key that is not listed has not changed.
_KEYS = {
    "the workload": "workload",
    "the workload's source hash": "workload_hash",
    "the framework": "framework",
    "the submission's source hash": "submission_hash",
    "the search space's hash": "search_space_hash",
    "the data's content hash": "data_hash",
    "the JAX layout": "jax_layout",
    "the ruleset": "tuning_ruleset",
    "the benchmark version": "benchmark_version",
    "the validation target": "validation_target",
    "the step hint": "step_hint",
    "the batch size": "batch_size",
    "the number of ranks": "ranks",
    "the number of devices": "devices",
    "the device": "device",
}

# It knew a bundled algorithm by the hash of its PyTorch or its JAX source.
_BUNDLED_HASHES = {
    "adafactor@1": ("4af64e3c537e157c", "351d26f4db4e960e"),
    "adamw@1": ("19c24cfef4166cac", "f0f437e6529764ee"),
    "ademamix@1": ("43376d8b3be5c698", "0f295cc679dd2962"),
    "heavy_ball@1": ("a4947016e8d69037", "097d9f72290f8446"),
    "lamb@1": ("32e2d8824c1c3cd2", "4ec6f771760f71af"),
    "lion@1": ("617e54df6653e303", "a830657eb886119d"),
    "muon@1": ("2d36dc52dbc0e78d", "2dfb4247fbdd8d8e"),
    "nadamw@1": ("3be4b9c5bc425b22", "0259174171be8fff"),
    "nesterov@1": ("b615cdc73091baba", "433feb06ff691c7f"),
    "sam@1": ("d3d2541dc8f51881", "41d85031b669b54a"),
    "schedule_free@1": ("1c3bce5be9c50218", "7ebbfb51bda0122a"),
    "shampoo@1": ("88571b8c118ac7fc", "2c46ee0dec9d0bd1"),
    "soap@1": ("6d62b5fc53a1c8fe", "4100c0ddd4c60723"),
}
REVISION_BY_HASH = {
    source_hash: revision for revision, hashes in _BUNDLED_HASHES.items() for source_hash in hashes
}

# A trial's summary left these out, but its meta_data_<N>.json has them.
KEYS_IN_METADATA = {
    "metric": "workload.target_metric_name",
    "test_target": "workload.test_target_value",
    "budget_s": "workload.max_allowed_runtime_sec",
    "budget_steps": "workload.budget_steps",
    "eval_period_s": "workload.eval_period_time_sec",
    "torch_compile": "workload.is_compiled",
}


def with_stable_keys(recorded: Mapping[str, Any], source_of: str = "") -> dict[str, Any]:
    """Returns the identity under today's keys.

    Args:
        recorded: An identity in format version 1.
        source_of: "submission" or "workload", for a study's record of one of those.
    """
    keys = _KEYS | {"the source hash": f"{source_of}_hash"}
    return {keys.get(key, key.removeprefix("--")): value for key, value in recorded.items()}


# It ran this workload in bfloat16 on an accelerator, unless an option said otherwise.
BFLOAT16_WORKLOAD = "finewebedu_lm"


def with_precision(identity: Mapping[str, Any], workload: object, device: object) -> dict[str, Any]:
    """Returns the identity with the option that now gives the precision in which it was run.

    Args:
        identity: A result of `with_stable_keys`.
        workload: The name of its workload.
        device: The type of device that ran it.
    """
    options = identity.get("workload_options")
    # A user's copy of the workload's folder still has the default that it was copied with.
    is_bundled = workload == BFLOAT16_WORKLOAD and not identity.get("workload_hash")
    if not is_bundled or device == "cpu" or not isinstance(options, list):
        return dict(identity)
    options = list(map(str, options))
    if not any(option.partition("=")[0].strip() == "precision" for option in options):
        options.append("precision=bfloat16")
    return {**identity, "workload_options": sorted(options)}
