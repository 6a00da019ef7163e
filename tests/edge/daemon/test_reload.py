"""Which new configs are taken, and how the audit log tells of them."""

from contextlib import closing

import pytest

from milkwatch_edge.cli import main
from milkwatch_edge.daemon.reload import audit_changes, check_successor
from milkwatch_edge.errors import InputError
from milkwatch_edge.plant import load_plant
from milkwatch_edge.store.store import Store

CONFIG = """state_dir = "state"
mqtt.url = "mqtt://127.0.0.1"
[[instruments]]
name = "line1"
model = "first.onnx"
products.whole = {}
products.skim.max_correction.fat = 0.1
"""
PRODUCTS = CONFIG[CONFIG.index("products") :]


@pytest.fixture
def path(tmp_path, make_model):
    make_model("first", {"unit": "%"})
    (tmp_path / "edge.toml").write_text(CONFIG)
    return tmp_path / "edge.toml"


def reloaded(path, text):
    running = load_plant(path)
    path.write_text(text)
    check_successor(running, plant := load_plant(path))
    return plant


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("[[instruments]]", "[[instruments", "not valid TOML"),
        ("first.onnx", "none.onnx", "cannot read the model"),
        ("first.onnx", "edge.toml", "not a readable ONNX"),
        ("correction.fat", "correction.fta", "no target 'fta'"),
        ('"state"', '"other"', "`state_dir` has changed"),
        ("127.0.0.1", "127.0.0.1:1", "`mqtt` has changed"),
        ("mqtt.url", 'node = "b"\nmqtt.url', "`node` has changed"),
        ("mqtt.url", 'metrics.listen = "127.0.0.1:1"\nmqtt.url', "`metrics` has changed"),
        ("mqtt.url", 'sparkplug.group = "g"\nmqtt.url', "`sparkplug` has changed"),
    ],
)
def test_a_faulty_config_or_one_that_needs_a_restart_is_refused(path, old, new, named):
    with pytest.raises(InputError, match=named):
        reloaded(path, CONFIG.replace(old, new))


@pytest.mark.parametrize("change", [{"name": "urea"}, {"unit": "g/L"}, {"unit": None}])
@pytest.mark.parametrize("products", ["", "products.new = {}", "products.whole = {}\nproducts.skim = {}"])
def test_a_lost_target_or_another_unit_is_refused_whatever_the_products_become(
    path, make_model, change, products
):
    make_model("second", change)
    with pytest.raises(InputError, match="'fat'"):
        reloaded(path, CONFIG.replace("first", "second").replace(PRODUCTS, products))


def test_one_product_may_not_lose_a_target_that_another_keeps(path, make_model):
    make_model("second", {"name": "urea"})
    with pytest.raises(InputError, match="does not give 'fat'"):
        reloaded(path, CONFIG.replace("whole = {}", 'whole.model = "second.onnx"'))


def test_the_audit_command_prints_each_change_once(path, make_model, capsys):
    make_model("second", {"unit": "%"})
    with closing(Store(path.parent / "state")) as store:
        audit_changes(load_plant(path), store)
        changed = CONFIG.replace("= 0.1", "= 0.2")
        plant = reloaded(path, changed.replace("whole = {}", 'whole.shadow = "second.onnx"'))
        audit_changes(plant, store)
        audit_changes(plant, store)
        store.history.audit("line1", "lab result malformed", "\x1b[2J\n\tforged", "lab_notes")
        store.commit()
        assert main(["audit", str(path)]) == 0
    lines = [line.split("\t")[1:] for line in capsys.readouterr().out.splitlines()]
    models = plant.models()
    assert sorted(lines) == [
        ["-", "config", "instruments.line1.products.skim.max_correction.fat: 0.1 to 0.2"],
        ["-", "config", f'instruments.line1.products.whole.shadow: none to "{path.parent}/second.onnx"'],
        ["-", "model", f"line1/skim: none to {models['line1/skim']}"],
        ["-", "model", f"line1/whole/shadow: none to {models['line1/whole/shadow']}"],
        ["-", "model", f"line1/whole: none to {models['line1/whole']}"],
        ["line1", "lab result malformed", " [2J  forged"],
    ]
