"""K micro-batches compute what K real ranks do, and the whole batch where that is the same."""

from pathlib import Path

import numpy as np
import pytest

from tests.harness import LAPTOP, MINIS, Records, run, run_ranks, saved_weights

PROBE = Path(__file__).with_name("probe.py")
SLOW, IN_CI = [pytest.mark.slow], [pytest.mark.slow, pytest.mark.end_to_end]
RESNET, CONFORMER = "imagenet_resnet_mini", "librispeech_conformer_mini"
OGBG, WMT, VIT = "ogbg_mini", "wmt_mini", "imagenet_vit_mini"


def probe(folder, workload, framework, *flags, ranks=1, micro_batches=1):
    """In JAX, `ranks` is the number of devices of one process."""
    name = f"{ranks}x{micro_batches}"
    env = {"PROBE_FILE": str(folder / f"{name}.npz"), "JAX_NUM_CPU_DEVICES": str(ranks)}
    flags = "--skip_evals", "--nosave_checkpoints", f"--micro_batches={micro_batches}", *flags
    settings = {"submission_path": PROBE, "workload": workload, "framework": framework}
    if framework == "jax":
        run(folder, "--jax_layout=jit", *flags, experiment_name=name, env=env, **settings)
    else:
        run_ranks(ranks, folder, *flags, experiment_name=name, env=env, **settings)
    return dict(np.load(env["PROBE_FILE"]))


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    assert np.linalg.norm(expected["official/gradient"]) > 0
    for name, values in expected.items():
        error = np.linalg.norm(found[name] - values)
        assert error <= 2e-5 * np.linalg.norm(values), name


def cases(quick, in_ci):
    return [
        pytest.param(name, marks=[] if name in quick else IN_CI if name in in_ci else SLOW)
        for name in (*MINIS, *LAPTOP)
    ]


@pytest.mark.parametrize("name", cases(quick=[RESNET], in_ci=[CONFORMER, OGBG, WMT, VIT]))
def test_two_micro_batches_are_two_pytorch_ranks(name, tmp_path):
    expected = probe(tmp_path, name, "pytorch", ranks=2)
    assert_same(probe(tmp_path, name, "pytorch", micro_batches=2), expected)


@pytest.mark.parametrize("name", cases(quick=[], in_ci=[OGBG]))
def test_two_micro_batches_are_two_jax_devices(name, tmp_path):
    expected = probe(tmp_path, name, "jax", ranks=2)
    assert_same(probe(tmp_path, name, "jax", micro_batches=2), expected)


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["pytorch", "jax"])
@pytest.mark.parametrize("name", [RESNET, CONFORMER, OGBG, WMT])
def test_two_ranks_of_two_micro_batches_are_four_ranks(name, framework, tmp_path):
    expected = probe(tmp_path, name, framework, ranks=4)
    assert_same(probe(tmp_path, name, framework, ranks=2, micro_batches=2), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", [RESNET, CONFORMER, OGBG, WMT])
def test_two_micro_batches_are_two_devices_under_pmap(name, tmp_path):
    expected = probe(tmp_path, name, "jax", "--jax_layout=pmap", ranks=2)
    assert_same(probe(tmp_path, name, "jax", "--jax_layout=pmap", micro_batches=2), expected)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=IN_CI) for n in (CONFORMER, VIT, "finewebedu_lm_mini")]
)
def test_four_micro_batches_are_the_whole_batch(name, tmp_path):
    expected = probe(tmp_path, name, "pytorch")
    assert_same(probe(tmp_path, name, "pytorch", micro_batches=4), expected)


@pytest.mark.parametrize("name", [pytest.param(RESNET, marks=IN_CI)])
def test_a_resnet_in_micro_batches_is_not_the_whole_batch(name, tmp_path):
    """Each PyTorch rank has its own statistics, which shows that the comparison can fail."""
    expected = probe(tmp_path, name, "pytorch")
    with pytest.raises(AssertionError):
        assert_same(probe(tmp_path, name, "pytorch", micro_batches=2), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", [RESNET, "finewebedu_lm_mini"])
def test_compiled_micro_batches_on_two_ranks_are_four_plain_ranks(name, tmp_path):
    expected = probe(tmp_path, name, "pytorch", ranks=4)
    found = probe(tmp_path, name, "pytorch", "--torch_compile", ranks=2, micro_batches=2)
    assert_same(found, expected)


@pytest.mark.parametrize("framework", ["pytorch", pytest.param("jax", marks=IN_CI)])
def test_a_resumed_run_is_exact_and_keeps_its_micro_batches(framework, tmp_path):
    flags = {"workload": OGBG, "framework": framework, "micro_batches": 4}
    run(tmp_path, experiment_name="whole", max_global_steps=6, **flags)
    run(tmp_path, max_global_steps=3, **flags)
    refused = run(tmp_path, "--resume_last_run", status=2, **flags | {"micro_batches": 2})
    assert "--micro_batches was 4, and is now 2" in refused.stderr
    run(tmp_path, "--resume_last_run", max_global_steps=6, **flags)
    assert saved_weights(Records(tmp_path)) == saved_weights(Records(tmp_path, name="whole"))
