"""The names of the columns that --diagnostics_every adds to measurements.csv."""

PREFIX = "diagnostics/"
LOSS = f"{PREFIX}loss"
# Where parameter groups have different rates, there is `<this>/group_<i>` for each in its place.
LEARNING_RATE = f"{PREFIX}learning_rate"
# Each is of all parameters, and `<this>/<layer>` is of one layer's.
GRAD_NORM = f"{PREFIX}grad_norm"
UPDATE_NORM = f"{PREFIX}update_norm"
WEIGHT_NORM = f"{PREFIX}weight_norm"
