"""The manual's links lead somewhere, and its examples are accepted by the code that would read them."""

import json
import re
import shlex
import tomllib
from contextlib import closing
from functools import wraps

import pytest

import milkwatch.cli.main
import milkwatch_edge.cli
from milkwatch.calibration.recipe import Recipe, read_recipe
from milkwatch.steps import Step
from milkwatch_edge.config import Config, load_config
from milkwatch_edge.inputs.messages import LabMessage, StateMessage
from tests.rig.bench import Bench
from tests.rig.manual import PAGES, README, ROOT, blocks
from tests.rig.tiny_model import spectrum, write_model

MQTT = ROOT / "docs/mqtt.md"
PROGRAMS = {"milkwatch": milkwatch.cli.main.main, "milkwatch-edge": milkwatch_edge.cli.main}


def examples(find):
    """Runs a test on each thing that `find` gives for any page."""
    found = [pytest.param(each, id=page.name) for page in PAGES for each in find(page)]
    assert found
    return pytest.mark.parametrize("example", found)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    readme = README.read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_python_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(ROOT / "docs/python.md", "python")), {})
    assert capsys.readouterr().out.startswith("good")


def test_the_example_step_works():
    names = {"Step": Step}
    exec(*blocks(ROOT / "docs/development.md", "python", "Adding a step"), names)
    assert names["Square"]().fit_transform([[1, 2], [3, 4]]).tolist() == [[1, 4], [9, 16]]


@examples(lambda page: blocks(page, "toml"))
def test_a_toml_example_is_part_of_a_config_or_a_recipe(example, tmp_path):
    table = tomllib.loads(example)
    if table.keys() <= Config.model_fields.keys():
        least = tomllib.loads(*blocks(README, "toml"))
        if isinstance(table.get("instruments"), dict):  # a table within an instrument
            table["instruments"] = [least["instruments"][0] | table["instruments"]]
        Config.model_validate(least | table, context=ROOT)
    elif table.keys() <= {"steps", "regressor"}:
        Recipe.model_validate({"search": {"name": "fixed", "pipelines": [{"regressor": "ridge"} | table]}})
    else:
        for name in table.get("monitor", {}).get("signatures", {}).values():
            (tmp_path / name).write_text("".join(f"{1000 + number},0.{number}\n" for number in range(20)))
        Recipe.model_validate(table, context=tmp_path)


@pytest.mark.parametrize(
    ("pattern", "read"), [("deploy/**/*.toml", load_config), ("models/*.toml", read_recipe)]
)
def test_the_shipped_configs_and_recipes_load(pattern, read):
    assert [read(path) for path in ROOT.glob(pattern)]


def command_lines(page):
    """Those in shell blocks. A synopsis gives one with all its optional parts, for each side of an `[a | b]`."""
    script = "".join(blocks(page, "sh")).replace("\\\n", "")
    script = re.sub(r"^(.*)\[(.*) \| (.*)\]", r"\1\2\n\1\3", script, flags=re.M)
    script = re.sub(r"\[(--.*?)\]", r"\1", script).replace("...", "")
    script = re.sub(r" (N|PER_SECOND)\b", " 1", script)
    return re.findall(r"(?:^|bin/|&& )(milkwatch(?:-edge)? [^>|&#\n]*)", script, re.M)


@examples(command_lines)
def test_a_command_line_is_accepted(example, monkeypatch):
    program, command, *arguments = shlex.split(example)
    if program == "milkwatch":
        monkeypatch.setattr(f"milkwatch.cli.{command}.run", lambda _: 0)
    else:
        idle = wraps(getattr(milkwatch_edge.cli, command))(lambda _: None)
        monkeypatch.setattr(milkwatch_edge.cli, command, idle)
    assert PROGRAMS[program]([command, *arguments]) == 0


@examples(lambda page: re.findall(r"`(milkwatch(?:-edge)? [a-z][^`]*)`", page.read_text(encoding="utf-8")))
def test_a_command_in_the_text_exists_with_its_options(example, capsys):
    program, command, *arguments = example.split()
    with pytest.raises(SystemExit, match="0"):
        PROGRAMS[program]([command, "--help"])
    options = re.findall(r"--[\w-]+", capsys.readouterr().out)
    assert [each for each in arguments if each.startswith("--") and each not in options] == []


def notices(page):
    """The lab results and states that a page shows or publishes, each after the end of its topic."""
    script = "".join(blocks(page, "sh"))
    found = re.findall(r"mosquitto_pub .*-t \S+/(reference|state) -m '(.*)'", script)
    if page == MQTT:
        found += [
            ("reference", *blocks(page, "json", "Lab results")),
            ("state", *blocks(page, "json", "State")),
        ]
    return found


@examples(notices)
def test_every_field_of_a_lab_result_or_state_is_read(example):
    topic, payload = example
    notice = {"reference": LabMessage, "state": StateMessage}[topic].parse(payload.encode())
    assert notice.model_dump(exclude_unset=True) == json.loads(payload)


def test_the_example_spectrum_gets_a_result_like_the_example(tmp_path):
    sent, shown = (json.loads(*blocks(MQTT, "json", heading)) for heading in ("Spectra", "Results"))
    bench = Bench(tmp_path / "state", model=write_model(tmp_path / "tiny.onnx"))
    assert sent["values"]  # cut short on the page
    with closing(bench.store):
        result = bench.send(sent | {"values": spectrum()})
    assert result.keys() == shown.keys()
    for field in ("id", "time", "seq", "instrument", "quality", "reasons"):
        assert result[field] == shown[field]
