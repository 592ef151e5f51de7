"""A process that imports one submission for a study, and writes its source hash to a file."""

import dataclasses
import json
import sys
from pathlib import Path
from typing import Any

from algorithmic_efficiency.compat import current
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.distributed.topology import Topology
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.loading import registry, submission
from algorithmic_efficiency.training import goal_file, runner


def _inspect(config: RunConfig, workloads: list[str], ranks: int) -> str:
    runner.check_installed(config)
    current.enter(
        config.framework, registry.backend_module(config.framework).start(config, Topology())
    )
    functions = submission.load(submission.locate(config.submission_path, config.framework)[0])
    for workload in workloads:
        spec = goal_file.resolve(dataclasses.replace(config, workload=workload)).spec
        size, stages = functions.batch_size(spec), functions.pipeline_stages(spec)
        if ranks % stages or size % (ranks // stages):
            raise InputError(
                f"--ranks={ranks} does not suit its batch size of {size} and {stages} pipeline "
                f"stage(s) on {spec.name}. Change --ranks or --batch_size."
            )
    return functions.source_hash


def main() -> None:
    request = json.load(sys.stdin)
    fields: dict[str, Any] = {
        k: tuple(v) if isinstance(v, list) else v for k, v in request["config"].items()
    }
    try:
        source_hash = _inspect(RunConfig(**fields), request["workloads"], int(sys.argv[1]))
    except InputError as error:
        sys.exit(f"error: {error}")
    Path(sys.argv[2]).write_text(source_hash)


if __name__ == "__main__":
    main()
