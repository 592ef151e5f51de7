"""Where the molecules come from. A reader that needs RDKit is imported only to read."""

from algorithmic_efficiency.data.recipe import Bundled
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import require_extra


def _make_mini(output: Writer) -> None:
    require_extra("molecules", "Making ogbg_mini", "rdkit")
    from . import nci_molecules

    nci_molecules.make(output)


RECIPES = {
    "ogbg_mini": Bundled(
        make=_make_mini,
        content_hash="12d7106b832f2dca9eaf2b185fd1aa6f98c2f6ad264d8b7a21bafc7eab98d85d",
        package="rdkit==2026.9.3",
    ),
}
