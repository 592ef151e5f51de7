"""Muon's update of one tensor, in either framework."""

from collections.abc import Sequence

from algorithmic_efficiency.spec import Tensor

from .settings import MuonSettings


def applies_to(name: str, shape: Sequence[int]) -> bool:
    """Returns whether Muon updates this parameter. NAdamW updates the others."""
    return len(shape) >= 2 and "embed" not in name.lower()


def step(
    settings: MuonSettings,
    param: Tensor,
    grad: Tensor,
    m: Tensor,
    rate: float,
    *,
    outputs_first: bool,
) -> tuple[Tensor, Tensor]:
    """Returns the new parameter and momentum. All axes but the first are flattened into one."""
    beta = settings.muon_beta
    m = beta * m + (1 - beta) * grad
    matrix = (beta * m + (1 - beta) * grad if settings.muon_nesterov else m).reshape(len(m), -1)
    rows, columns = matrix.shape
    # Transposing does not change the result, and a wide matrix is less work.
    matrix = _orthogonalised(matrix.T).T if rows > columns else _orthogonalised(matrix)
    gain = max(1, rows / columns if outputs_first else columns / rows) ** 0.5
    own_rate, own_decay = rate * settings.muon_lr_multiplier, settings.muon_weight_decay
    update = own_rate * gain * matrix.reshape(m.shape)
    decay = rate * settings.weight_decay if own_decay is None else own_rate * own_decay
    return (1 - decay) * param - update, m


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Returns the matrix with singular values near 1, after five Newton-Schulz iterations."""
    matrix = matrix / ((matrix * matrix).sum() ** 0.5 + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * (gram @ gram) - 4.7750 * gram) @ matrix
    return matrix
