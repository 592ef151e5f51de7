import numpy as np

from algorithmic_efficiency.workloads.ogbg.data import GraphsTuple
from tests.harness import molecules
from tests.support import GOLDEN
from tests.workloads import reference


class Case(reference.Case):
    def data(self):
        packing = np.load(GOLDEN / "workloads" / "ogbg_packing.npz")
        raw = {name[10:]: packing[name] for name in packing if name.startswith("molecules/")}
        fields = {name: self.arrays.get(f"input/{name}", {}) for name in GraphsTuple._fields}
        return molecules(**raw), GraphsTuple(**fields)
