"""Estimates in a process that is forked from one with the framework."""

import json

from algorithmic_efficiency import rules
from tests.support import python

GIB = 2**30
NINE = rules.version("2026").scored

_ESTIMATE = """
import dataclasses, json, sys
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.loading import finding
from algorithmic_efficiency.memory import search
from algorithmic_efficiency.memory.job import Job

options, job = json.loads(sys.argv[1])
config = RunConfig(experiment_dir="-", experiment_name="-", **options)
source = finding.find_source(config.submission_path, config.framework)
print(json.dumps(dataclasses.asdict(search.estimate(Job(config=config, source=source, **job)))))
"""


def estimate(submission, workload, framework, *, devices=1, gib=1000, points=None, **options):
    options |= {"submission_path": str(submission), "workload": workload, "framework": framework}
    options["tuning_ruleset"] = "external" if points else "self"
    job = {"points": points or [None], "devices": devices, "device_type": "cuda"}
    given = json.dumps([options, job | {"limit_bytes": int(gib * GIB)}])
    return json.loads(python("-c", _ESTIMATE, given, framework=framework).stdout.splitlines()[-1])
