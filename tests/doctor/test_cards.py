"""Finding cards, the remedy for a build that cannot use them, and the warning of --device=auto."""

import logging
import os

import pytest

from algorithmic_efficiency.backends import builds, cards, diagnosis
from algorithmic_efficiency.backends.builds import Build
from algorithmic_efficiency.backends.cards import Card
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.training.process import RunProcess
from tests import harness
from tests.doctor.support import V100, with_nvidia_smi
from tests.study.support import study

MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"
FOUND = Card("Tesla V100-SXM2-16GB", "16384 MiB", "535.104.05", 70)
OLD_DRIVER = """case "$1" in
*compute_cap*) echo 'Field "compute_cap" is not a valid field to query.'; exit 2;;
*) echo 'Tesla T4, 15109 MiB, 470.57.02';;
esac"""


def use(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def sysfs(tmp_path):
    """A card, its sound device, and another maker's display."""
    devices = {
        "01:00.0": ("10de", "0302"),
        "01:00.1": ("10de", "0403"),
        "02:00.0": ("1a03", "0300"),
    }
    for address, (vendor, kind) in devices.items():
        (folder := tmp_path / "bus/pci/devices" / address).mkdir(parents=True)
        (folder / "vendor").write_text(f"0x{vendor}\n")
        (folder / "class").write_text(f"0x{kind}00\n")
    return tmp_path


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (f"echo '{V100}'; echo '{V100}'", [FOUND, FOUND]),
        (f"echo 'Unable to determine the device handle'; echo '{V100}'; exit 15", [FOUND]),
        ("echo 'B200, [N/A], 580.65, 10.0'", [Card("B200", "[N/A]", "580.65", 100)]),
        (OLD_DRIVER, [Card("Tesla T4", "15109 MiB", "470.57.02")]),
        ("echo 'No devices were found'; exit 6", []),
        (
            f"echo '{MISMATCH}'; exit 18",
            [Card("NVIDIA card at PCI 01:00.0", fault=f'nvidia-smi says "{MISMATCH}"')],
        ),
    ],
)
def test_cards_are_found(tmp_path, sysfs, monkeypatch, script, expected):
    use(monkeypatch, with_nvidia_smi(tmp_path, script))
    assert cards.find(sysfs) == expected


def test_without_a_driver_the_bus_tells(tmp_path, sysfs, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [card.fault for card in cards.find(sysfs)] == ["nvidia-smi is not installed"]
    assert cards.find(tmp_path / "no_bus") == []


def torch_for(cuda, kernels=""):
    return Build(framework="pytorch", version="2.13.0+x", cuda=cuda, kernels=(*kernels.split(),))


def jax_for(cuda, **more):
    return Build(framework="jax", version="0.10.2", cuda=cuda, **more)


CU126 = torch_for("12.6", "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90")
CU130 = torch_for("13.0", "sm_75 sm_80 sm_86 sm_90a sm_100 sm_120 compute_120")


def install(tag):
    return f"pip install torch==2.13.0+{tag} --index-url https://download.pytorch.org/whl/{tag}"


@pytest.mark.parametrize(
    ("build", "driver", "capability", "cause", "remedy"),
    [
        (torch_for(None), 580, 90, "built without CUDA", f"Run: {install('cu130')}"),
        (torch_for(None), 535, 90, "built without CUDA", f"Run: {install('cu126')}"),
        (torch_for(None), 470, None, "without CUDA", f"525 or later, and run: {install('cu126')}"),
        (CU130, 570, 80, "too old for CUDA 13.0, which needs 580", f"Run: {install('cu126')}"),
        (CU130, 570, 120, "too old for CUDA 13.0", "Update the driver to 580 or later."),
        (CU126, 470, 80, "too old for CUDA 12.6", "Update the driver to 525 or later."),
        (CU130, 580, 70, "no kernels for the compute capability 7.0", f"Run: {install('cu126')}"),
        (CU126, 580, 120, "no kernels for the compute capability 12.0", f"Run: {install('cu130')}"),
        (jax_for(None), 535, 80, "no CUDA plug-in", 'Run: pip install "jax[cuda12]==0.10.2"'),
        (jax_for(None), 580, 80, "no CUDA plug-in", 'Run: pip install "jax[cuda13]==0.10.2"'),
        (jax_for("13"), 580, 70, "no kernels", 'cuda13-pjrt && pip install "jax[cuda12]==0.10.2"'),
        (jax_for("13", mismatched_plug_in="0.9.0"), 580, 80, "0.9.0", '"jax[cuda13]==0.10.2"'),
    ],
)
def test_the_cause_and_the_remedy(build, driver, capability, cause, remedy):
    text = builds.known_obstacle(build, [Card("GPU", "", f"{driver}.1", capability)])
    assert cause in text and text.endswith(remedy)


@pytest.mark.parametrize(
    ("build", "capability"),
    [(CU126, 70), (CU126, 89), (CU130, 90), (CU130, 130), (jax_for("12"), 70)],
)
def test_a_build_that_suits_the_card_is_not_blamed(build, capability):
    present = [Card("GPU", "", "580.1", capability)]
    assert builds.known_obstacle(build, present) is None
    assert "could not start CUDA" in diagnosis.why_unused(build, present)


def test_a_driver_that_does_not_answer_is_the_first_cause():
    assert f"{MISMATCH}. Install" in builds.known_obstacle(CU130, [Card("GPU", fault=MISMATCH)])


def test_the_advised_build_has_the_kernels_by_pytorchs_own_table():
    import torch

    if not (table := getattr(torch.cuda, "PYTORCH_RELEASES_CODE_CC", None)):
        pytest.skip("this release of PyTorch has no such table")
    for capability in (60, 61, 70, 75, 80, 86, 89, 90, 100, 120):
        for driver in ("535.1", "580.1"):
            present = [Card("GPU", "", driver, capability)]
            tag = builds.known_obstacle(torch_for(None), present).rpartition("/cu")[2]
            kernels = table[f"{tag[:2]}.{tag[2:]}"]["x86_64"]
            assert any(capability in torch.cuda.DEVICE_REQUIREMENT[made] for made in kernels)


@pytest.mark.parametrize(
    ("device", "script", "visible", "level"),
    [
        ("auto", f"echo '{V100}'", "99", logging.WARNING),
        ("auto", f"echo '{V100}'", "", logging.INFO),
        ("cpu", f"echo '{V100}'", "99", None),
        ("auto", "echo 'No devices were found'; exit 6", "99", None),
    ],
)
def test_auto_says_when_it_takes_the_cpu(
    tmp_path, monkeypatch, caplog, device, script, visible, level
):
    if harness.make_backend("pytorch").device_type != "cpu":
        pytest.skip("this process already has a GPU")
    use(monkeypatch, with_nvidia_smi(tmp_path, script) | {"CUDA_VISIBLE_DEVICES": visible})
    names = {"submission_path": "nadamw", "workload": "mnist_mini", "experiment_name": "test"}
    config = RunConfig(**names, experiment_dir=tmp_path, framework="pytorch", device=device)
    with caplog.at_level("INFO"), RunProcess(config, os.environ) as process:
        process.start_backend()
    notices = [r for r in caplog.records if "has a GPU (Tesla V100" in r.getMessage()]
    assert [notice.levelno for notice in notices] == ([level] if level else [])
    assert ("hidden by CUDA_VISIBLE_DEVICES=''" in caplog.text) == (level == logging.INFO)


WARNING = "warning: --device=auto takes the CPU, although this machine has a GPU (Tesla V100"


@pytest.mark.slow
@pytest.mark.end_to_end
def test_a_study_shows_the_warning_that_its_trials_only_log(tmp_path):
    flags = "--max_global_steps=2", "--nosmoke_test"
    done = study(tmp_path, *flags, framework="jax", env=with_nvidia_smi(tmp_path))
    (log,) = tmp_path.glob("race/.study/trials/nadamw/*/*/trial_1.log")
    assert done.stderr.count(WARNING) == log.read_text().count(WARNING) == 1
