"""A test split that is a dataset of its own, as ImageNet-v2 is for ImageNet.

A prepare.py names it in `TEST_SETS`, from dataset to dataset, and has a recipe for it. Data has the
test set's classes only if its `info["label_set"]` is set.
"""

import dataclasses
import logging
import shlex
from pathlib import Path
from types import ModuleType

from algorithmic_efficiency.data import locate
from algorithmic_efficiency.data.prepare import download
from algorithmic_efficiency.data.store import Prepared
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.workload_spec import WorkloadSpec

_log = logging.getLogger(__name__)

_FLAG = "--imagenet_v2_data_dir"


class WithTestSet(Prepared):
    """Two datasets as one."""

    def __init__(self, data: Prepared, test: Prepared) -> None:
        vars(self).update(vars(data))
        self.test = test
        self._entries = data._entries | test._entries
        self._arrays = data._arrays | test._arrays
        reasons = filter(None, (data.unofficial_reason, test.unofficial_reason))
        self.unofficial_reason = "; ".join(reasons) or None


def attach(
    spec: WorkloadSpec, preparer: ModuleType, data: Prepared, data_dir: Path, given: str | None
) -> Prepared:
    """`data` with the test set in `given`, or else in `data_dir`. Unofficial data may have none."""
    test_spec = _test_spec(spec, preparer, data, given)
    if test_spec is None:
        return data
    folder = Path(given).expanduser() if given else data_dir
    if folder.is_dir() and _holds(folder, test_spec, preparer):
        return WithTestSet(data, locate.open_data(test_spec, preparer, folder))
    if not given and data.unofficial_reason:
        _log.warning("%s has no %s, so no test split is evaluated.", folder, test_spec.dataset)
        return data
    expected = preparer.RECIPES[test_spec.dataset].expected
    raise InputError(
        f"{folder} is not a folder with {test_spec.dataset}, the test set. Give {_FLAG} a folder "
        f"that holds {expected}. Or download it with: algoeff data prepare --workload={spec.name} "
        f"--data_dir={shlex.quote(str(data_dir))}"
    )


def prepare_beside(
    spec: WorkloadSpec,
    preparer: ModuleType,
    data: Prepared,
    data_dir: Path,
    source: str | None,
    given: str | None,
    *,
    overwrite: bool = False,
) -> Prepared | None:
    """Prepares the test set of `data`, which came from `source`. Only official data downloads."""
    from algorithmic_efficiency.data.prepare.dataset import prepare

    test_spec = _test_spec(spec, preparer, data, given)
    if test_spec is None:
        return None
    data_dir, recipe = data_dir.expanduser(), preparer.RECIPES[test_spec.dataset]
    if given:
        if not download.is_url(given) and not locate.find_source(
            recipe, Path(given).expanduser(), {}
        ):
            raise InputError(f"{_FLAG}={given} holds no test set. Expected {recipe.expected}.")
    elif source and locate.find_source(recipe, Path(source).expanduser(), {}):
        given = source
    elif not locate.find_source(recipe, data_dir, {}):
        folder = locate.find_prepared(test_spec.dataset, data_dir)
        # Unofficial data never downloads, so there the index is all that can be had.
        if folder and not (overwrite and not data.unofficial_reason):
            return Prepared(folder)
        if data.unofficial_reason:
            _log.info("There is no test set. To add %s, pass %s.", test_spec.dataset, _FLAG)
            return None
    return prepare(test_spec, preparer, data_dir, source=given, overwrite=overwrite)


def _test_spec(
    spec: WorkloadSpec, preparer: ModuleType, data: Prepared, given: str | None
) -> WorkloadSpec | None:
    dataset = getattr(preparer, "TEST_SETS", {}).get(spec.dataset)
    if dataset is None:
        return None
    if data.info.get("label_set"):
        return dataclasses.replace(spec, dataset=dataset)
    if given:
        raise InputError(f"{data.folder} has other classes than {dataset}. Leave {_FLAG} out.")
    return None


def _holds(folder: Path, spec: WorkloadSpec, preparer: ModuleType) -> bool:
    recipe = preparer.RECIPES[spec.dataset]
    return bool(
        locate.find_prepared(spec.dataset, folder) or locate.find_source(recipe, folder, {})
    )
