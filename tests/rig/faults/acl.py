"""A broker's ACL that can deny the results of the user `edge`. Under MQTT 5, as 3.1.1 cannot tell the daemon."""

import os
import signal

from tests.rig.faults.trial import Trial

USER = 'username = "edge"'
RULES = "topic readwrite milkwatch/#\nuser edge\ntopic readwrite milkwatch/#\n"


class Acl:
    """Starts the trial's broker."""

    def __init__(self, trial: Trial) -> None:
        self._file = trial.folder / "acl"
        self._file.write_text(RULES)
        self._broker = trial.start_broker(f"acl_file {self._file}")

    def deny(self) -> None:
        self._set(RULES + "topic deny milkwatch/line1/result\n")

    def allow(self) -> None:
        self._set(RULES)

    def _set(self, rules: str) -> None:
        reloads = self._broker.log.count("Reloading config")
        self._file.write_text(rules)
        os.kill(self._broker.pid, signal.SIGHUP)
        self._broker.wait_for_log("Reloading config", reloads + 1)
