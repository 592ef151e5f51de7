"""Downloads a workload's data, or reads what you have, into arrays under DATA_DIR/algoeff/.

  algoeff data prepare --workload=ogbg --data_dir=~/data
  algoeff data prepare --workload=ogbg --source=pcba.zip --data_dir=~/data
  algoeff data prepare --workload=ogbg_custom --source=assays.csv --data_dir=~/data

Give the same --data_dir to a run. Several datasets can share it.
An interrupted preparation of a large dataset continues when you repeat the command. It uses up
to 16 cores; set ALGOEFF_PREPARE_WORKERS for another number.
"""

from pathlib import Path

from absl import flags

from algorithmic_efficiency.errors import InputError

# Those that only some datasets take.
_RECIPE_FLAGS = ("smiles_column", "label_columns", "split", "tokenizer", "vocab_size")


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("workload", None, "Whose data. See `algoeff list`.", flag_values=values)
    flags.DEFINE_string(
        "source",
        None,
        "A file or folder that you have, or the URL of a mirror of the public files. Without it, "
        "an official folder in --data_dir is converted, or else the public files are downloaded.",
        flag_values=values,
    )
    flags.DEFINE_string("data_dir", "~/data", "Where to keep the data.", flag_values=values)
    flags.DEFINE_bool(
        "overwrite",
        False,
        "Replace data that is already prepared, once the new data is complete.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "smiles_column",
        None,
        "For a table: the column of molecules. By default, the one with SMILES in its name.",
        flag_values=values,
    )
    flags.DEFINE_list(
        "label_columns",
        None,
        "For a table: the columns to predict. By default, all that hold only binary labels.",
        flag_values=values,
    )
    flags.DEFINE_enum(
        "split",
        None,
        ["scaffold", "random"],
        "For a table: how molecules are divided 80/10/10. By default, by scaffold.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "tokenizer",
        None,
        "For text and speech: the file or folder of a tokenizer that you have. By default, the "
        "workload's own.",
        flag_values=values,
    )
    flags.DEFINE_integer(
        "vocab_size",
        None,
        "For text and speech: the pieces of a new tokenizer. By default, the official number.",
        lower_bound=1,
        flag_values=values,
    )
    flags.DEFINE_string(
        "imagenet_v2_data_dir",
        None,
        "For ImageNet: its test set, as a file, a folder or a mirror's URL. By default it is "
        "looked for in --source and --data_dir, and else downloaded.",
        flag_values=values,
    )


def main(values: flags.FlagValues) -> int:
    from algorithmic_efficiency.data import test_set
    from algorithmic_efficiency.data.prepare.dataset import prepare
    from algorithmic_efficiency.loading import registry

    if not values.workload:
        raise InputError(f"Give --workload, one of: {', '.join(registry.workloads())}.")
    for name in ("source", "data_dir", "imagenet_v2_data_dir", *_RECIPE_FLAGS):
        # An unset shell variable must not start a download, or pick the default columns.
        if values[name].value in ("", []):
            raise InputError(f"--{name} is empty. Give it a value, or leave it out.")
    spec = registry.workload(values.workload)
    preparer = registry.workload_module(spec, "prepare")
    data = prepare(
        spec,
        preparer,
        Path(values.data_dir),
        source=values.source,
        options={name: values[name].value for name in _RECIPE_FLAGS if values[name].value},
        overwrite=values.overwrite,
    )
    print(data.describe())
    places = Path(values.data_dir), values.source, values.imagenet_v2_data_dir
    if test := test_set.prepare_beside(spec, preparer, data, *places, overwrite=values.overwrite):
        print(test.describe())
    return 0
