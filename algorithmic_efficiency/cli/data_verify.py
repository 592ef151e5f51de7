"""Reads every byte of prepared data and compares it with the hashes in its manifest.

  algoeff data verify --data_dir=~/data
  algoeff data verify --workload=ogbg_mini

Exits with 0 if all is intact, and with 2 if anything is damaged or missing. Changes nothing.
"""

from pathlib import Path

from absl import flags

from algorithmic_efficiency.errors import InputError


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "workload",
        None,
        "Check only this workload's data, also where that is in the cache. By default, every "
        "dataset in --data_dir.",
        flag_values=values,
    )
    flags.DEFINE_string("data_dir", "~/data", "Where the data is kept.", flag_values=values)


def main(values: flags.FlagValues) -> int:
    from algorithmic_efficiency.data import locate, store
    from algorithmic_efficiency.loading import registry

    data_dir = Path(values.data_dir).expanduser()
    if values.workload:
        spec = registry.workload(values.workload)
        preparer = registry.workload_module(spec, "prepare")
        folders = [locate.existing_folder(spec, preparer, data_dir)]
    else:
        specs = registry.workloads().values()
        # The recipes include test sets that are datasets of their own.
        datasets = sorted(
            {n for s in specs for n in registry.workload_module(s, "prepare").RECIPES}
        )
        folders = [found for name in datasets if (found := locate.find_prepared(name, data_dir))]
        if not folders and (data_dir / store.MANIFEST).exists():
            folders = [data_dir]
    if not folders:
        raise InputError(
            f"{data_dir} holds no prepared data. Give the --data_dir of `algoeff data prepare`, "
            "or add --workload for data that a run keeps in the cache."
        )
    faults = []
    for folder in folders:
        try:
            data = store.Prepared(folder)
            data.verify()
        except InputError as error:
            faults.append(str(error))
        else:
            print(f"{data.describe()}\n  intact: all {len(data.names)} arrays match the manifest")
    if faults:
        raise InputError("\n".join(faults))
    return 0
