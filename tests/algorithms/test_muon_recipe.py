"""The options that Muon's standard recipe needs."""

import jax
import numpy as np
import pytest

from algorithmic_efficiency import api
from tests.harness import Records, run

COMMON = "learning_rate=0.01,warmup_factor=0,weight_decay=0.5,one_minus_beta1=0.1,beta2=0.9"


def after_a_step(folder, framework, algorithm, more=""):
    """Returns the hidden layer's matrix and the output layer's."""
    flags = "--steps=1", f"--hparams={COMMON},dropout_rate=0,{more}", "--eval_splits=validation"
    run(folder, *flags, submission_path=algorithm, framework=framework)
    weights = jax.tree.leaves(api.load_model(Records(folder).folder))
    return sorted((np.asarray(w) for w in weights if w.ndim == 2), key=np.size, reverse=True)


@pytest.mark.parametrize("framework", ["pytorch", pytest.param("jax", marks=pytest.mark.slow)])
def test_the_output_layer_can_be_left_to_nadamw_and_the_decay_shared(tmp_path, framework):
    recipe = "muon_lr_multiplier=2,muon_on_output_layer=false,muon_weight_decay=null"
    hidden, output = after_a_step(tmp_path / "a", framework, "muon", recipe)
    spelled_out = "muon_lr_multiplier=2,muon_weight_decay=0.25"
    all_muon = after_a_step(tmp_path / "b", framework, "muon", spelled_out)
    nadamw = after_a_step(tmp_path / "c", framework, "nadamw")
    np.testing.assert_allclose(hidden, all_muon[0], atol=1e-6)
    np.testing.assert_allclose(output, nadamw[1], atol=1e-6)
    assert np.abs(output - all_muon[1]).max() > 1e-3
