"""The options of `algoeff data prepare` and `algoeff data verify`."""

import dataclasses
import functools
from typing import Any, ClassVar

from algorithmic_efficiency.config.fields import REQUIRED, Config, option
from algorithmic_efficiency.errors import InputError

# The options that only some datasets take. `External.options` lists those that a dataset takes.
RECIPE_OPTIONS = ("smiles_column", "label_columns", "split", "tokenizer", "vocab_size")

_table_option = functools.partial(option, section="For a table of molecules")
_text_option = functools.partial(option, section="For text and speech")


class SplitText(tuple[str, ...]):
    """Names that were given as one text, which is kept because a name may itself hold a comma."""

    text: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class PrepareConfig(Config):
    """Downloads a workload's data, or converts a copy that you have, into DATA_DIR/algoeff/.

    For example:
      algoeff data prepare --workload=ogbg --data_dir=~/data
      algoeff data prepare --workload=ogbg --source=pcba.zip --data_dir=~/data
      algoeff data prepare --workload=ogbg_custom --source=assays.csv --data_dir=~/data

    Give the same --data_dir to a run. Several datasets can share it.
    If the preparation of a large dataset is interrupted, repeat the command to continue it.
    It uses up to 16 cores. Set ALGOEFF_PREPARE_WORKERS to use another number.
    """

    command: ClassVar = "data prepare"

    workload: str = option(
        REQUIRED, "The workload: a name from `algoeff list`, or a workload folder of your own."
    )
    source: str | None = option(
        None,
        "A file or folder that you have, or the URL of a mirror of the public files. Without it, "
        "an official folder in --data_dir is converted, or else the public files are downloaded.",
    )
    data_dir: str = option("~/data", "The folder in which to keep the prepared data.")
    overwrite: bool = option(
        False, "Replace data that is already prepared, once the new data is complete."
    )

    smiles_column: str | None = _table_option(
        None, "The column of molecules. By default, the one with SMILES in its name."
    )
    label_columns: tuple[str, ...] | None = _table_option(
        None,
        "The columns to predict. A name may hold commas. If that is ambiguous, put each name in "
        "double quotes. By default, all that hold only binary labels.",
    )
    split: str | None = _table_option(
        None,
        "How to split the molecules 80/10/10. By default, by scaffold.",
        choices=("scaffold", "random"),
    )

    tokenizer: str | None = _text_option(
        None, "The file or folder of a tokenizer that you have. By default, the workload's own."
    )
    vocab_size: int | None = _text_option(
        None, "The vocabulary size of a new tokenizer. By default, the official size.", minimum=1
    )

    imagenet_v2_data_dir: str | None = option(
        None,
        "ImageNet's test set, as a file, a folder or a mirror's URL. By default it is looked for "
        "in --source and --data_dir, and downloaded if it is in neither.",
        section="For ImageNet",
    )

    def __post_init__(self) -> None:
        given: Any = self.label_columns
        super().__post_init__()
        if isinstance(given, str | SplitText):
            names = SplitText(self.label_columns or ())
            names.text = given if isinstance(given, str) else given.text
            object.__setattr__(self, "label_columns", names)
        for name, value in vars(self).items():
            # An unset shell variable must not start a download, or pick the default columns.
            if value in ("", ()):
                raise InputError(f"--{name} is empty. Give it a value, or leave it out.")

    @property
    def recipe_options(self) -> dict[str, Any]:
        """Returns those of `RECIPE_OPTIONS` that were given."""
        return {
            name: list(value) if type(value) is tuple else value
            for name in RECIPE_OPTIONS
            if (value := getattr(self, name)) is not None
        }


@dataclasses.dataclass(frozen=True, kw_only=True)
class VerifyConfig(Config):
    """Reads every byte of prepared data and compares it with the hashes in its manifest.

    For example:
      algoeff data verify --data_dir=~/data
      algoeff data verify --workload=ogbg_mini

    Exits with 0 if everything is intact, and with 2 if anything is damaged or missing.
    It changes nothing.
    """

    command: ClassVar = "data verify"

    workload: str | None = option(
        None,
        "Check only this workload's data, which may be in the cache. "
        "By default, every dataset in --data_dir is checked.",
    )
    data_dir: str = option("~/data", "The folder with the prepared data.")
