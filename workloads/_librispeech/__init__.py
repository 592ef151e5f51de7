"""What the two LibriSpeech workloads share: data, front end, loss and metric."""

import dataclasses
from typing import Any

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.spec import LossType
from algorithmic_efficiency.workload_spec import WorkloadSpec

SAMPLE_RATE_HZ = 16_000
MAX_SAMPLES = 320_000
MAX_CHARACTERS = 256
MEL_BINS = 80
# CTC's blank, which is also the tokenizer's unknown piece.
BLANK = 0
# The loss of a transcript that has more labels than its audio has frames to emit them.
NO_ALIGNMENT_LOSS = 1e5

MINI_SAMPLES = 12_000
_FRAME_SAMPLES = 401


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpeechConfig:
    width: int = 512
    # Every utterance is padded to this many samples, and every transcript to this many labels.
    audio_samples: int = MAX_SAMPLES
    labels: int = 256
    # Of SpecAugment.
    time_masks: int = 10
    frequency_masks: int = 2
    # A batch has the weight 1 / batch_norm_steps in the running statistics.
    batch_norm_steps: int = 1000

    def __post_init__(self) -> None:
        if not _FRAME_SAMPLES <= self.audio_samples <= MAX_SAMPLES:
            raise InputError(
                f"audio_samples is {self.audio_samples:,}. "
                f"Choose a number from {_FRAME_SAMPLES} to {MAX_SAMPLES:,}."
            )
        if self.width % 2 or self.width < 4:
            raise InputError(f"width is {self.width}. Choose an even number, 4 or more.")


def base_spec(name: str, summary: str, model: SpeechConfig) -> WorkloadSpec:
    return WorkloadSpec(
        name=name,
        base=name,
        summary=summary,
        dataset="librispeech",
        model=model,
        loss_type=LossType.CTC_LOSS,
        dropout_rate=0.1,
        eval_batch_size=256,
        # The first convolution's output alone has 82 MB for each utterance.
        max_eval_shard_size=32,
        num_eval_train_examples=5376,
    )


def mini(base: WorkloadSpec, **model: Any) -> WorkloadSpec:
    # A run is shorter than the full size's batch norm takes to forget its initial statistics.
    model = {"audio_samples": MINI_SAMPLES, "labels": 12, "batch_norm_steps": 10, **model}
    return dataclasses.replace(
        base.variant("mini", "", **model),
        summary=f"A narrow {base.name} on generated speech",
        dataset="librispeech_mini",
        bundled_data=True,
        batch_size=8,
        eval_batch_size=32,
        num_eval_train_examples=32,
    )
