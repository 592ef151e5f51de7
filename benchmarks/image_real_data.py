"""From real image files, through `algoeff data prepare`, to a validation accuracy.

python -m benchmarks.image_real_data CIFAR_FOLDER IMAGENET_LAYOUT_FOLDER [WORKLOAD...]

The models are narrow, and NAdamW trains each in both frameworks with its self-tuning settings.
"""

import csv
import sys
import tempfile
from pathlib import Path

from algorithmic_efficiency.config import FRAMEWORKS
from algorithmic_efficiency.io import terminal
from benchmarks.timing import algoeff

# Steps, and the options that narrow the model.
RUNS = {
    "cifar": (300, "width=8,blocks=1-1-1"),
    "imagenet_resnet": (300, "width=8,blocks=1-1,image_side=48"),
    "imagenet_vit": (400, "width=48,depth=2,heads=2,patch_side=8,image_side=32"),
}


def with_own_classes(source: Path, folder: Path) -> Path:
    """The same images under other class names, so that the model has an output for just these.

    With 990 outputs that no image has, the narrow ViT stays at chance in so few steps.
    """
    for path in (*source.glob("train/*"), *source.glob("val/*")):
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / path.parent.name / f"own_{path.name}").symlink_to(path.resolve())
    return folder


def main(scratch: Path, cifar: str, imagenet: str, *names: str) -> None:
    rows = []
    for name in names or RUNS:
        steps, options = RUNS[name]
        source = Path(cifar if name == "cifar" else imagenet)
        if name == "imagenet_vit":
            source = with_own_classes(source, scratch / "links")
        shared = f"--workload={name}", f"--data_dir={scratch / name}"
        algoeff("data", "prepare", *shared, f"--source={source}")
        for framework in FRAMEWORKS:
            seconds = algoeff(
                *("run", *shared, f"--framework={framework}", "--submission_path=nadamw"),
                *("--tuning_ruleset=self", "--rng_seed=0", "--batch_size=32", "--notorch_compile"),
                *(f"--workload_options={options},step_hint={steps}", f"--max_global_steps={steps}"),
                *(f"--experiment_dir={scratch}", "--experiment_name=runs"),
            )
            log = scratch / "runs" / f"{name}_{framework}" / "trial_1" / "eval_measurements.csv"
            first, *_, last = csv.DictReader(log.read_text().splitlines())
            accuracies = (f"{float(row['validation/accuracy']):.3f}" for row in (first, last))
            examples = last["validation/num_examples"]
            rows.append((name, framework, steps, examples, *accuracies, f"{seconds:.0f}"))
    header = (
        "workload",
        "framework",
        "steps",
        "validation images",
        "at first",
        "at the end",
        "CPU s",
    )
    print(terminal.table(header, rows))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), *sys.argv[1:])
