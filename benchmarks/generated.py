"""The sizes of molpcba, and generated data in amounts that do not fit a CPU's caches."""

import functools

from algorithmic_efficiency.memory import generated

GRAPHS, EVAL_GRAPHS, TASKS, BATCH_SIZE = 350_343, 43_793, generated.MOLECULE_TASKS, 512

generated_molecules = generated.molecules
generated_pairs = generated.sentence_pairs
# By `WorkloadSpec.dataset`.
DATASETS = generated.DATASETS | {
    "finewebedu_lm": functools.partial(generated.tokens, 100_000_000),
    "librispeech": functools.partial(generated.speech, distinct=300),
    "wmt": functools.partial(generated.sentence_pairs, count=1_000_000),
}
