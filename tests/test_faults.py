"""The short form of `python -m benchmarks.faults`, and proof that its count can fail."""

import subprocess

import pytest

from tests.rig.faults.scenarios import SCENARIOS
from tests.rig.faults.tally import Answer, Tally, tally
from tests.rig.faults.trial import run
from tests.rig.tools import absent, need


@pytest.mark.parametrize("name", SCENARIOS)
def test_no_reading_is_lost_reordered_or_answered_under_two_uids(name, tmp_path):
    need("mosquitto")
    need("openssl")
    if (
        name == "full-disk"
        and subprocess.run([need("unshare"), "--map-root-user", "--mount", "true"]).returncode
    ):
        absent("a small disk needs a mount namespace")
    count, _ = run(SCENARIOS[name], tmp_path, seed=0, short=True)
    assert count.sound, count


@pytest.mark.parametrize(
    ("heard", "expected", "sound"),
    [
        ("0a 1b 2c", {}, True),
        ("0a 1b 2c 3d", {}, True),  # the broker had 3, though it never said so
        ("0a 1b 0a 1b 2c", {"repeated": 2}, True),
        ("0a 2c", {"lost": 1}, False),
        ("", {"lost": 3}, False),
        ("0a 1a 2c", {"lost": 1, "repeated": 1}, False),
        ("0a 1b 2c 1d 1e", {"two_uids": 1}, False),
        ("2c 0a 1b", {"reordered": 2}, False),
    ],
)
def test_each_kind_of_harm_is_counted_as_itself(heard, expected, sound):
    count = tally([0, 1, 2], [Answer(int(number), uid) for number, uid in heard.split()])
    assert (count, count.sound) == (Tally(3, 0, 0, 0, 0)._replace(**expected), sound)
