"""The benchmark computes in float32. Release 0.1 used bfloat16 on an accelerator."""

import json
import shutil

import pytest

from algorithmic_efficiency import rules
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.loading import registry
from algorithmic_efficiency.results import identity, summary
from algorithmic_efficiency.study.store import StudyStore
from algorithmic_efficiency.training import resolved_rules
from tests.support import ROOT

NAME, BFLOAT16 = "finewebedu_lm", "precision=bfloat16"


@pytest.mark.parametrize("name", [NAME, f"{NAME}_mini"])
def test_the_default_is_float32_on_every_device(name):
    assert not any(map(registry.workload(name).model.uses_bfloat16, ["cpu", "cuda", "gpu", "tpu"]))


def test_the_official_run_has_tf32_and_bfloat16_is_unofficial():
    flags = dict.fromkeys(["submission_path", "experiment_dir", "experiment_name"], "unused")
    official, half = (
        resolved_rules.resolve(
            RunConfig(**flags, framework="pytorch", workload=NAME, workload_options=options)
        )
        for options in ([], [BFLOAT16])
    )
    assert official.version is rules.version("2026") and official.version.allows_tf32
    assert not official.unofficial_reasons
    assert half.spec.model.uses_bfloat16("cuda")
    assert half.unofficial_reasons == (f"--workload_options={BFLOAT16}",)


def released_study(folder, name, device, options):
    """Copies a study in format version 1, and makes it one of this workload. Returns a trial."""
    shutil.copytree(ROOT / "tests" / "samples" / "study_v1", folder, dirs_exist_ok=True)
    record = folder / ".study" / "study.json"
    fields = json.loads(record.read_text().replace("mnist_mini", name))
    fields["workloads"][name]["--workload_options"] = options
    record.write_text(json.dumps(fields))
    for old in list(folder.glob("*/study_0/mnist_mini_pytorch")):
        path = old.rename(old.with_name(f"{name}_pytorch")) / "trial_1" / "summary.json"
        fields = json.loads(path.read_text())
        changes = {"the workload": name, "the device": device, "--workload_options": options}
        path.write_text(json.dumps(fields | {"identity": fields["identity"] | changes}))
    return path.parent


@pytest.mark.parametrize(
    ("name", "device", "then", "now"),
    [
        (NAME, "cuda", [], [BFLOAT16]),
        (NAME, "gpu", ["layers=2", "width=64"], ["width=64", "layers=2", BFLOAT16]),
        (NAME, "cuda", ["precision=float32"], ["precision=float32"]),
        (NAME, "cuda", ["precision=auto"], ["precision=auto"]),
        (NAME, "cpu", [], []),
        (f"{NAME}_mini", "cuda", [], []),
    ],
)
def test_what_the_release_stored_continues_only_in_its_precision(tmp_path, name, device, then, now):
    trial = released_study(tmp_path, name, device, then)
    for stored in (summary.read(trial).identity, StudyStore(tmp_path).read().workloads[name]):

        def changes(options, stored=stored):
            given = identity.of_data(stored["data_hash"], options, stored["batch_size"])
            return identity.describe_changes(stored, stored | given)

        assert not changes(now)
        assert (BFLOAT16 in changes(then)) == (now != then)
