import pytest

from milkwatch_edge.cli import main
from milkwatch_edge.plant import load_plant

LEAST = """state_dir = "state"
[mqtt]
url = "mqtt://127.0.0.1"
[[instruments]]
name = "line1"
model = "milk.onnx"
"""
URL, NAME = 'url = "mqtt://127.0.0.1"', 'name = "line1"'


@pytest.fixture
def path(tmp_path, model_file):
    (tmp_path / "milk.onnx").symlink_to(model_file)
    return tmp_path / "edge.toml"


def test_a_file_from_notepad_loads_with_safe_defaults_and_shared_models(path):
    second = '[[instruments]]\nname = "b"\nmodel = "./milk.onnx"'
    path.write_text(LEAST + second, encoding="utf-8-sig", newline="\r\n")
    plant = load_plant(path)
    assert plant.config.state_dir == path.parent / "state"
    assert (str(plant.config.mqtt.url), plant.config.mqtt.protocol) == ("127.0.0.1:1883", "5")
    assert str(plant.config.metrics.listen) == "127.0.0.1:9464"
    first, second = plant.instruments.values()
    assert first.product(None).model is second.product(None).model


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("[mqtt]", "[mqtt", "line 2"),
        ("state_dir", "statedir", "statedir: unknown key"),
        ("mqtt://", "http://", "mqtt.url"),
        ("mqtt://", "mqtt://me:hunter2@", "mqtt.url"),
        (URL, URL + '\npassword = "hunter2"', "mqtt.password"),
        (URL, URL + '\nprotocol = "4"', "mqtt.protocol"),
        (URL, URL + '\nca_file = "ca.pem"', "mqtts://"),
        (URL, 'url = "mqtts://127.0.0.1"\nca_file = "ca.pem"', "mqtt.ca_file"),
        (URL, URL + '\nusername = "me"\npassword_file = "none"', "mqtt.password_file"),
        (URL, URL + '\n[metrics]\nlisten = ":9464"', "metrics.listen"),
        ("line1", "a/b", "instruments[1].name"),
        ("milk.onnx", "none.onnx", "none.onnx"),
        ("milk.onnx", "edge.toml", "instruments[1].model"),
        (NAME, NAME + '\ntopics.spectrum = "$share/g/a"', "topics.spectrum"),
        (NAME, NAME + '\ntopics.spectrum = "a/#"', "topics.spectrum"),
        (NAME, NAME + '\ntopics.result = "milkwatch/line1/spectrum"', "two uses"),
        (NAME, NAME + '\ntimezone = "Europe"', "instruments[1].timezone"),
        (NAME, NAME + "\naxis = [1, 2, 3]", "instruments[1].axis"),
        (NAME, NAME + "\naxis = { first = 1, last = 2 }", "axis.points"),
        (NAME, f'{NAME}\nmodel = "m"\n[[instruments]]\n{NAME}', "the name 'line1'"),
    ],
)
def test_a_mistake_exits_2_and_names_its_place(path, capsys, old, new, named):
    path.write_text(LEAST.replace(old, new))
    assert main(["check", str(path)]) == 2
    message = capsys.readouterr().err
    assert str(path) in message
    assert named in message
    assert "hunter2" not in message
