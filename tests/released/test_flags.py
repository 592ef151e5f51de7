"""Every flag of every command of the release is still there."""

import json
import re

import pytest

from tests.harness import Records, run
from tests.released.samples import SAMPLES
from tests.support import algoeff

FLAGS = json.loads((SAMPLES / "flags.json").read_text())
VALUES = {"int": "2", "float": "0.5", "string": "text", "comma separated list of strings": "a,b"}
# Flags are parsed before other words are refused, so a refusal of this word means that they passed.
STRAY = "a_stray_word"


def spellings(name, flag):
    if flag["type"] == "bool":
        return [f"--{name}", f"--no{name}", f"--{name}=true"]
    return [f"--{name}={value}" for value in flag["choices"] or [VALUES[flag["type"]]]]


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag_and_choice_is_accepted(tmp_path, command):
    words = [word for name, flag in FLAGS[command].items() for word in spellings(name, flag)]
    assert STRAY in algoeff(*command.split(), *words, STRAY, cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize("word", ["--no_such_flag=1", "--batch_size=many"])
def test_a_bad_flag_is_refused_before_the_stray_word(tmp_path, word):
    assert STRAY not in algoeff("run", word, STRAY, cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag_is_in_the_help(command):
    text = algoeff(*command.split(), "--help").stdout
    assert set(FLAGS[command]) <= set(re.findall(r"^ *--(?:\[no\])?(\w+)", text, re.MULTILINE))
    # The choices that the help shows are those that the command accepts.
    shown = dict(re.findall(r"^ *--(\w+)=(\S+)", text, re.MULTILINE))
    for name, flag in FLAGS[command].items():
        assert set(flag["choices"] or ()) <= set(shown.get(name, "").split("|"))


def test_a_run_records_the_defaults_of_the_release(tmp_path):
    space = tmp_path / "point.json"
    space.write_text('[{"learning_rate": 0.001}]')
    given = {"tuning_search_space": space, "max_global_steps": 1, "rng_seed": 0}
    run(tmp_path, tuning_ruleset=None, **given)
    required = ("submission_path", "workload", "framework", "experiment_dir", "experiment_name")
    defaults = {
        name: flag["default"]
        for name, flag in FLAGS["run"].items()
        if name not in (*given, *required)
    }
    recorded = Records(tmp_path).json("flags_0.json")
    assert {name: recorded[name] for name in defaults} == defaults
