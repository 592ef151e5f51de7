"""Test splits that are separate datasets, as ImageNet-v2 is for ImageNet.

A prepare.py maps a dataset's name to its test set's in `TEST_SETS`, and has a recipe for both. The
test set is used only if the data sets `info["label_set"]`, to say that it has the same classes.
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
    """A dataset and its separate test set, which read as one dataset."""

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
    """Returns `data` joined with its test set, if the workload has a separate one.

    The test set is looked for in the folder `given`, or else in `data_dir`. Only unofficial data
    may lack it.
    """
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
    """Prepares and returns the test set of `data`, or returns None if there is none.

    It is taken from `given`, or else from `source` or `data_dir`. If it is in neither, it is
    downloaded, but only for official data.
    """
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
        # Nothing is downloaded for unofficial data, so even --overwrite keeps the prepared copy.
        if folder and not (overwrite and not data.unofficial_reason):
            return Prepared(folder)
        if data.unofficial_reason:
            _log.info("There is no test set. To add %s, pass %s.", test_spec.dataset, _FLAG)
            return None
    return prepare(test_spec, preparer, data_dir, source=given, overwrite=overwrite)


def _test_spec(
    spec: WorkloadSpec, preparer: ModuleType, data: Prepared, given: str | None
) -> WorkloadSpec | None:
    """Returns `spec` with the test set as its dataset, or None if no test set fits `data`."""
    dataset = getattr(preparer, "TEST_SETS", {}).get(spec.dataset)
    if dataset is None:
        return None
    if data.info.get("label_set"):
        return dataclasses.replace(spec, dataset=dataset)
    if given:
        raise InputError(f"{data.folder} has other classes than {dataset}. Leave {_FLAG} out.")
    return None


def _holds(folder: Path, spec: WorkloadSpec, preparer: ModuleType) -> bool:
    """Returns whether `folder` has the dataset, either prepared or raw."""
    recipe = preparer.RECIPES[spec.dataset]
    return bool(
        locate.find_prepared(spec.dataset, folder) or locate.find_source(recipe, folder, {})
    )
