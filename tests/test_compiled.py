"""torch.compile on every model, with the real compiler."""

import pytest

from tests.harness import MINIS, Records, run

# After the first step and evaluation, no shape is new.
STRICT = """
import atexit, torch, torch._inductor.config
from tests import hooks
from torch._dynamo.utils import counters

torch._inductor.config.fallback_random = True
torch._dynamo.config.fail_on_recompile_limit_hit = True
hooks.after("evaluation", lambda: torch.compiler.set_stance("fail_on_recompile"))
atexit.register(lambda: print("graphs:", counters["stats"]["unique_graphs"]))
"""
# One graph trains and one evaluates. DeepSpeech's are cut at its fused LSTM kernels.
# Two workloads compile their loss too, and WMT's evaluation calls that.
GRAPHS = {"librispeech_deepspeech_mini": 10, "fastmri_mini": 3, "wmt_mini": 4}


@pytest.mark.slow
@pytest.mark.parametrize("name", MINIS)
def test_a_model_is_compiled_once_and_trains_as_it_does_eagerly(tmp_path, name):
    (tmp_path / "space.json").write_text('[{"dropout_rate": 0.0, "learning_rate": 0.0003}]')
    settings = {"tuning_ruleset": "external", "tuning_search_space": tmp_path / "space.json"}
    settings |= {"workload": name, "max_global_steps": 3}
    graphs = run(tmp_path, "--torch_compile", before=STRICT, **settings).stdout.split()[-1]
    run(tmp_path, experiment_name="eager", **settings)
    assert int(graphs) == GRAPHS.get(name, 2)
    compiled, eager = Records(tmp_path), Records(tmp_path, name="eager")
    assert compiled.json("meta_data_0.json")["workload.is_compiled"]
    for column in ("loss", "grad_norm", "validation/loss"):
        expected = eager.column(column, "measurements.csv")
        assert compiled.column(column, "measurements.csv") == pytest.approx(expected, rel=1e-3)
