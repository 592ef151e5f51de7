import optax

from algorithmic_efficiency.submissions.jax import define_submission


def optimizer(rate, h):
    return optax.adabelief(rate, b2=h.beta2)


define_submission(globals(), optimizer, {"learning_rate": 0.002, "beta2": 0.999, "grad_clip": 1.0})
