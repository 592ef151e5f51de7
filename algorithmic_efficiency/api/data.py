"""Preparing a workload's data, and checking prepared data for damage."""

from pathlib import Path
from typing import Any

from algorithmic_efficiency.config.data import PrepareConfig, VerifyConfig
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import terminal
from algorithmic_efficiency.workload_spec import WorkloadSpec


def prepare_data(*, quiet: bool = False, **flags: Any) -> Path:
    """Downloads or converts a workload's data, and returns the folder of the prepared data.

    If the data is already prepared from the same source, it is verified and left as it is.

    Args:
        quiet: Show only warnings.
        **flags: The flags of `algoeff data prepare`, as keywords. `workload` is required. The
            usual others are `source`, a file or folder that you have, and `data_dir`, which you
            then also give to `run` or `study`.

    Raises:
        InputError: If a flag is wrong, or the source is missing or damaged.

    Example:
        >>> from algorithmic_efficiency import api
        >>> folder = api.prepare_data(workload="wmt_mini", data_dir="data", quiet=True)
        >>> print(folder)
        data/algoeff/wmt_mini
    """
    config = PrepareConfig.from_keywords(flags)
    with terminal.reporting(quiet):
        return prepare(config)


def prepare(config: PrepareConfig) -> Path:
    """Prepares the data, and its test set if that is a separate dataset. Returns its folder."""
    from algorithmic_efficiency.data import test_set
    from algorithmic_efficiency.data.prepare import dataset
    from algorithmic_efficiency.loading import registry

    spec = registry.workload(config.workload)
    _require_data_to_prepare(spec)
    preparer, data_dir = registry.workload_module(spec, "prepare"), Path(config.data_dir)
    data = dataset.prepare(
        spec,
        preparer,
        data_dir,
        source=config.source,
        options=config.recipe_options,
        overwrite=config.overwrite,
    )
    terminal.show(data.describe())
    places = data_dir, config.source, config.imagenet_v2_data_dir
    if test := test_set.prepare_beside(spec, preparer, data, *places, overwrite=config.overwrite):
        terminal.show(test.describe())
    return data.folder


def verify(config: VerifyConfig) -> None:
    """Checks every dataset against its hashes, then raises InputError if any is damaged."""
    from algorithmic_efficiency.data.store import Prepared

    problems = []
    for folder in _folders_to_verify(config):
        try:
            data = Prepared(folder)
            data.verify()
        except InputError as error:
            problems.append(str(error))
        else:
            terminal.show(data.describe())
            terminal.show(f"  intact: all {len(data.names)} arrays match the manifest")
    if problems:
        raise InputError("\n".join(problems))


def _require_data_to_prepare(spec: WorkloadSpec) -> None:
    if spec.defined_at:
        raise InputError(
            f"{spec.name} has no data to prepare or verify: it trains on the arrays or datasets "
            "that define_workload was given. Go straight to `algoeff run`."
        )


def _folders_to_verify(config: VerifyConfig) -> list[Path]:
    from algorithmic_efficiency.data import locate, store
    from algorithmic_efficiency.loading import registry

    data_dir = Path(config.data_dir).expanduser()
    if config.workload:
        spec = registry.workload(config.workload)
        _require_data_to_prepare(spec)
        return [locate.existing_folder(spec, registry.workload_module(spec, "prepare"), data_dir)]
    # The recipes include the test sets that are separate datasets.
    preparers = [registry.workload_module(s, "prepare") for s in registry.workloads().values()]
    datasets = sorted({name for preparer in preparers for name in preparer.RECIPES})
    if folders := [found for name in datasets if (found := locate.find_prepared(name, data_dir))]:
        return folders
    if (data_dir / store.MANIFEST).exists():
        return [data_dir]
    raise InputError(
        f"{data_dir} holds no prepared data. Give the --data_dir of `algoeff data prepare`, "
        "or add --workload for data that a run keeps in the cache."
    )
