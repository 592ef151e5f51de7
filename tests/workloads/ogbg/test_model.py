"""The layers that PyTorch runs as one on a CPU."""

import pytest


@pytest.mark.parametrize("rate", [0, 0.001, 0.1, 0.5, 0.9])
def test_fused_dropout_has_the_rate_and_the_gradients_of_the_plain_layers(rate):
    import torch

    from algorithmic_efficiency.workloads.ogbg.pytorch_model import _norm_relu_dropout

    torch.manual_seed(0)
    norm = torch.nn.LayerNorm(47)
    for parameter in norm.parameters():
        parameter.data.normal_()
    values = torch.randn(4001, 47, requires_grad=True)
    fused, plain = _norm_relu_dropout(norm, values, rate), norm(values).relu() / (1 - rate)

    active = plain > 1e-4
    error = 5 * (rate * (1 - rate) / active.sum()).sqrt()
    assert abs((fused[active] == 0).float().mean() - rate) <= error
    plain, towards = plain * (fused > 0), torch.randn_like(fused)
    leaves = (values, *norm.parameters())
    got, wanted = ((y, *torch.autograd.grad(y, leaves, towards)) for y in (fused, plain))
    torch.testing.assert_close(got, wanted, rtol=1e-3, atol=1e-3)
