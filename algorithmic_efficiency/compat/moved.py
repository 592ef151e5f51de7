"""Internal modules that have moved since a release, by their earlier names.

The bundled workloads imported these, so a user's copy of such a folder still does.
"""

NEW_NAMES = {
    "rng": "rules.seeds",
    "tables": "io.tables",
    "terminal": "io.terminal",
    "workload": "backends.workload",
    "data.archives": "data.prepare.archives",
    "data.subwords": "data.prepare.subwords",
    "data.tfds": "data.prepare.tfds",
    "data.tfds_worker": "data.prepare.tfds_worker",
}
