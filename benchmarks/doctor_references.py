"""Writes the reference outputs that `algoeff doctor` compares a device with.

    python -m benchmarks.doctor_references

Run it after a change to a model or to the form of a batch, once `pytest -m slow -k
reference_outputs` has shown that the full-size models are still right. It computes on the CPU.
"""

import json

import numpy as np

from algorithmic_efficiency.doctor import batches, processes, references
from tests.harness import FRAMEWORKS, MINIS, make_pipeline

EXAMPLES = 3


def describe_inputs(mini: str) -> dict:
    """The first training examples, and a row of padding."""
    pipeline = make_pipeline(mini)
    count = pipeline.fit("train", np.arange(EXAMPLES), EXAMPLES + 1)
    batch = pipeline.assemble("train", np.arange(count), EXAMPLES + 1)
    return {"num_outputs": pipeline.num_outputs, "batch": batches.as_json(batch)}


def main() -> None:
    backends = {framework: processes.start_backend(framework, "cpu") for framework in FRAMEWORKS}
    entries = []
    for mini in MINIS:
        reference = describe_inputs(mini)
        for framework, backend in backends.items():
            reference[framework] = references.compute(mini, reference, framework, backend)
        # A line for each field, so that a diff shows which model and framework have changed.
        compact = {"separators": (",", ":"), "allow_nan": False}
        fields = [f'  "{key}": {json.dumps(value, **compact)}' for key, value in reference.items()]
        entries.append(f'"{mini}": {{\n' + ",\n".join(fields) + "\n}")
    references.FILE.write_text("{\n" + ",\n".join(entries) + "\n}\n")
    print(f"Wrote {references.FILE}: {references.FILE.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
