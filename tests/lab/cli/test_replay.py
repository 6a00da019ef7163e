import subprocess
from datetime import UTC, datetime

import pytest

from milkwatch.cli.main import main
from milkwatch_edge.formats.cells import write_rows
from tests.rig.processes import free_port, wait_until
from tests.rig.tiny_model import AXIS, spectrum, write_model
from tests.rig.tools import need

FATS = [3 + row / 20 for row in range(30)]


@pytest.fixture
def replay(tmp_path):
    """Sends a table whose axis runs against the model's."""
    rows = ([f"{i:03}", f"2020-01-01T00:00:{i:02}Z", *spectrum(fat)[::-1]] for i, fat in enumerate(FATS))
    with (tmp_path / "milk.csv").open("w") as file:
        write_rows([["sample", "time", *AXIS[::-1].tolist()], *rows], file)
    command = ["replay", str(tmp_path / "milk.csv"), "--instrument", "line1", "--rate", "1000"]
    return lambda url, *options: main([*command, "--broker", url, *map(str, options)])


def test_replayed_rows_come_back_from_the_daemon_in_order(
    replay, mosquitto, collector, make_daemon, tmp_path
):
    make_daemon(mosquitto.url, write_model(tmp_path / "tiny.onnx")).start()
    start = datetime.now(UTC)
    assert replay(mosquitto.url) == 0
    results = collector.results(len(FATS))
    assert [result["values"]["fat"] for result in results] == pytest.approx(FATS)
    assert [(result["id"], result["seq"]) for result in results] == [(f"{i:03}", i + 1) for i in range(30)]
    assert start <= datetime.fromisoformat(results[-1]["time"]) <= datetime.now(UTC)


def test_the_tables_times_and_another_topic_can_be_asked_for(replay, mosquitto, make_collector):
    collector = make_collector(mosquitto.port, "plant/#")
    assert replay(mosquitto.url, "--keep-time", "--topic", "plant/{name}/raw", "--protocol", "3.1.1") == 0
    wait_until(lambda: len(collector.heard) == len(FATS), "the spectra")
    assert collector.messages("plant/line1/raw")[7]["time"] == "2020-01-01T00:00:07Z"


def test_a_recipe_says_how_to_read_the_table(replay, mosquitto, make_collector, tmp_path):
    collector = make_collector(mosquitto.port, "milkwatch/#")
    (tmp_path / "recipe.toml").write_text('input.columns = { sample = "time" }')
    assert replay(mosquitto.url, "--recipe", tmp_path / "recipe.toml") == 0
    wait_until(lambda: len(collector.heard) == len(FATS), "the spectra")
    assert collector.messages("milkwatch/line1/spectrum")[7]["id"] == "2020-01-01T00:00:07Z"


def test_a_refused_spectrum_is_an_error_that_says_where_to_go_on(replay, make_broker, tmp_path, capsys):
    (tmp_path / "acl").write_text("topic read #\n")
    broker = make_broker(f"allow_anonymous true\nacl_file {tmp_path / 'acl'}").start()
    assert replay(broker.url) == 2
    error = capsys.readouterr().err
    assert "refused a spectrum: Not authorized; it acknowledged 0 of 30" in error
    assert "milk.csv, line 2" in error


def test_tls_is_verified_and_the_password_is_used(replay, make_broker, tmp_path, monkeypatch, capsys):
    cert, key, passwords = (tmp_path / name for name in ("cert.pem", "key.pem", "passwords"))
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([need("openssl"), *request.split(), "-out", cert, "-keyout", key], check=True)
    subprocess.run([need("mosquitto_passwd"), "-b", "-c", passwords, "lab", "right"], check=True)
    broker = make_broker(f"certfile {cert}\nkeyfile {key}\npassword_file {passwords}").start()
    url, login = f"mqtts://127.0.0.1:{broker.port}", ["--username", "lab", "--password-env", "SECRET"]

    monkeypatch.setenv("SECRET", "right")
    assert replay(url, *login, "--ca-file", cert) == 0
    assert replay(url, *login) == 2
    assert "certificate verify failed" in capsys.readouterr().err
    monkeypatch.setenv("SECRET", "wrong")
    assert replay(url, *login, "--ca-file", cert) == 2
    assert "refused the connection" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "(Connection refused); is a broker running there?"),
        (["--instrument", "a/#"], "--instrument: this name becomes one level of a topic"),
        (["--topic", "a/+"], "--topic: name one topic"),
        (["--broker", "mqtt://lab:secret@127.0.0.1"], '--broker: write "mqtt://HOST:PORT"'),
        (["--password-env", "SECRET"], "--password-env needs a --username"),
        (["--username", "lab", "--password-file", "absent"], "--password-file: cannot read absent"),
    ],
)
def test_a_wrong_setting_is_named_as_its_option(replay, capsys, options, message):
    assert replay(f"mqtt://127.0.0.1:{free_port()}", *options) == 2
    error = capsys.readouterr().err
    assert message in error
    assert "secret" not in error


@pytest.mark.parametrize("rate", ["0", "-1", "nan", "fast"])
def test_the_rate_must_be_a_positive_number(replay, rate):
    with pytest.raises(SystemExit, match="2"):
        replay(f"mqtt://127.0.0.1:{free_port()}", "--rate", rate)
