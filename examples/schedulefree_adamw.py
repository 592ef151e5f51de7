from schedulefree import AdamWScheduleFree

from algorithmic_efficiency.submissions.pytorch import define_submission


def optimizer(model, h):
    return AdamWScheduleFree(model.parameters(), h.learning_rate, weight_decay=h.weight_decay)


defaults = {"learning_rate": 0.0025, "weight_decay": 0.08, "warmup_factor": 0.02}
define_submission(globals(), optimizer, defaults, schedule="constant")
