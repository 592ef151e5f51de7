"""Made tests/samples/release_0_1 with the code of release 0.1.0, commit 4a13ad6.

  python -m tests.released.make_samples CHECKOUT_OF_THE_RELEASE NEW_FOLDER

It records how the samples came about, and is a model for those of a later release. The committed
samples must never be made again: they stand for the files that users have.
"""

import csv
import json
import lzma
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.released import commands

# The name of an archive -> what it holds.
ARCHIVES = {
    "code": ["examples", "copies", "templates", "my_digits"],
    "data": ["data", "molecules"],
    "trials": ["trials"],
    "studies": ["studies", "search_space.json"],
    "calibration": ["calibration"],
    "scores": ["scores"],
}
# Runs the commands on its standard input, each in a process forked after the slow imports.
FORKING_RUNNER = """
import json, os, sys
import flax.linen, optax, torch, torch._dynamo
from algorithmic_efficiency.cli.main import main
for command in json.load(sys.stdin):
    if os.fork() == 0:
        os._exit(main(command))
    assert os.wait()[1] == 0, command
"""
DUMP_FLAGS = """
import importlib, json
from absl import flags
from algorithmic_efficiency.cli.main import COMMANDS
found = {}
for command, (module, _) in COMMANDS.items():
    values = flags.FlagValues()
    importlib.import_module(f"algorithmic_efficiency.cli.{module}").define_flags(values)
    found[command] = {
        name: {
            "type": values[name].flag_type(),
            "default": values[name].default,
            "choices": getattr(values[name].parser, "enum_values", None),
        }
        for name in values
    }
print(json.dumps(found))
"""
ALGOEFF = [sys.executable, "-m", "algorithmic_efficiency"]


def algoeff(*arguments):
    subprocess.run([*ALGOEFF, *arguments], check=True)


def run_all(command_lines):
    text = json.dumps(list(command_lines))
    subprocess.run([sys.executable, "-c", FORKING_RUNNER], input=text, text=True, check=True)


def outcomes(folder):
    """Returns the seed, hyperparameters and validation losses of each trial under the folder."""
    found = {}
    for path in sorted(Path(folder).rglob("summary.json")):
        summary = json.loads(path.read_text())
        with path.with_name("eval_measurements.csv").open() as file:
            rows = list(csv.DictReader(file))
        found[str(path.parent.relative_to(folder))] = {
            **{key: summary[key] for key in ("rng_seed", "hyperparameters", "steps_to_target")},
            "steps": [int(row["global_step"]) for row in rows],
            "losses": [float(row["validation/loss"]) for row in rows],
        }
    return found


def copy_code(release):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(release / "examples", "examples", ignore=ignore)
    for name in commands.ALGORITHMS:
        shutil.copytree(release / "submissions" / name, f"copies/{name}", ignore=ignore)
    shutil.copytree(release / "workloads" / "mnist", "my_digits", ignore=ignore)
    specs = Path("my_digits/__init__.py")
    source = specs.read_text().replace('name="mnist', 'name="digits')
    source = source.replace('base="mnist"', 'base="digits"')
    goal = 'custom_goal=goal_in_steps("accuracy", 0.9, steps=100, eval_period=10)'
    source = source.replace("compile_by_default=True", goal)
    first_import = "from algorithmic_efficiency.spec"
    goal_import = "from algorithmic_efficiency.rules import goal_in_steps\n"
    specs.write_text(source.replace(first_import, goal_import + first_import))
    for framework in commands.FRAMEWORKS:
        algoeff("new", f"--framework={framework}", f"--submission_path=templates/{framework}")


def prepare_data():
    algoeff("data", "prepare", "--workload=examples/spirals", "--data_dir=data")
    ends = ("O", "N", "Cl", "F", "C(=O)O", "C#N", "c1ccccc1", "C1CCOC1", "S", "Br")
    molecules = ["C" * length + end for length in range(1, 11) for end in ends]
    rows = [f"{smiles},{int('O' in smiles)},{int(len(smiles) > 8)}" for smiles in molecules]
    Path("table.csv").write_text("\n".join(["smiles,has_oxygen,is_long", *rows, ""]))
    table = ["--workload=ogbg_custom", "--source=table.csv", "--split=random"]
    algoeff("data", "prepare", *table, "--data_dir=molecules")


def make_trials():
    run_all(commands.trial(name, commands.LAST_STEP) for name in commands.TRIALS)
    unbroken = outcomes("trials")
    shutil.rmtree("trials")
    run_all(commands.trial(name, commands.STOPPED_AT) for name in commands.TRIALS)
    return unbroken


def make_studies():
    """Leaves one study of each ruleset, and returns the outcomes of two unbroken ones."""
    rates = {"learning_rate": {"min": 0.002, "max": 0.02, "scaling": "log"}}
    Path("search_space.json").write_text(json.dumps(rates))
    algoeff(*commands.study("external", 1))
    shutil.copytree("studies", "one_study")
    algoeff(*commands.study("external", 2))
    algoeff(*commands.study("self", 2))
    unbroken = outcomes("studies")
    saving = ["--output_dir=scores", "--save_results_to_filename=saved.json"]
    algoeff(*commands.SCORE, "--submission_directory=studies/external", *saving)
    shutil.rmtree("studies")
    Path("one_study").rename("studies")

    study = subprocess.Popen([*ALGOEFF, *commands.study("self", 1)])
    while not any(Path("studies/self").glob("schedule_free/*/*/*/checkpoint_50")):
        assert study.poll() is None
        time.sleep(0.01)
    study.terminate()
    assert study.wait() == 128 + signal.SIGTERM
    return unbroken


def pack(name, output, release):
    def anonymous(member):
        if "__pycache__" in member.name:
            return None
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    neutral_paths = {
        Path.cwd(): b".",
        Path(sys.executable): b"python",
        release: b"algorithmic-efficiency",
        Path.home(): b"~",
    }
    paths = [Path(top) for top in ARCHIVES[name]]
    for path in [file for top in paths for file in top.rglob("*") if file.is_file()]:
        if path.suffix in (".json", ".log", ".txt", ".html", ".csv"):
            content = path.read_bytes()
            for local, neutral in neutral_paths.items():
                content = content.replace(bytes(local), neutral)
            path.write_bytes(content)
    with tarfile.open(output / f"{name}.tar.xz", "w:xz", preset=9 | lzma.PRESET_EXTREME) as archive:
        for path in paths:
            archive.add(path, filter=anonymous)


def make_calibration():
    algoeff(*commands.CALIBRATE)
    run_all([commands.RUN_TO_CALIBRATED_TARGET, commands.TRAIN_ON_MOLECULES])
    return outcomes("runs")


def main(release, output):
    output.mkdir(parents=True)
    # The folder is kept, for looking into.
    os.chdir(folder := tempfile.mkdtemp(prefix="algoeff-samples-"))
    os.environ.update(PYTHONPATH=str(release), ALGOEFF_CACHE_DIR=f"{folder}/cache")
    os.environ.update(OMP_NUM_THREADS="1", JAX_PLATFORMS="cpu")
    flags = json.loads(subprocess.check_output([sys.executable, "-c", DUMP_FLAGS]))
    (output / "flags.json").write_text(json.dumps(flags, indent=1) + "\n")
    copy_code(release)
    prepare_data()
    makers = {"runs": make_calibration, "studies": make_studies, "trials": make_trials}
    with ThreadPoolExecutor() as pool:
        futures = {kind: pool.submit(make) for kind, make in makers.items()}
    expected = {kind: future.result() for kind, future in futures.items()}
    (output / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    for name in ARCHIVES:
        pack(name, output, release)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
