import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from io import StringIO

import pytest
from rich.console import Console
from servers import wait_until
from tuners import on_files, simulated

from apportion import tuning
from apportion.cli.live_view import render


def test_a_job_from_check_to_rollback(apportion, tmp_path):
    assert "Nothing was changed" in apportion("tune", "check", "simulated").stdout
    ran = apportion("tune", "run", "simulated", "--db", "a.db", "--ticks", 400, "--json")
    status = json.loads(apportion("tune", "status", "--db", "a.db", "--json").stdout)
    assert status == json.loads(ran.stdout)
    assert (status["ticks"], status["gain"] > 0) == (400, True)
    apportion("tune", "report", "--db", "a.db")
    assert status["syntax"][0] in (tmp_path / "a.html").read_text()
    assert (
        "is the database"
        in apportion("tune", "report", "--db", "a.db", "--out", "a.db", status=2).stderr
    )
    assert "original setting stands" in apportion("tune", "rollback", "--db", "a.db").stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_in_a_terminal_leaves_the_best_setting(root, tmp_path, number):
    config, shown = on_files(tmp_path), bytearray()
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    command = [sys.executable, "-m", "apportion", "tune", "run", config.path, "--json"]
    process = subprocess.Popen(
        [*command, "--db", tmp_path / "a.db"],
        cwd=root / "tests",
        env=os.environ | {"TERM": "xterm"},
        stdout=subprocess.PIPE,
        stderr=theirs,
    )

    def screen():
        with suppress(BlockingIOError):
            shown.extend(os.read(ours, 2**16))
        return shown.decode(errors="ignore")

    try:
        wait_until(lambda: "Confirmed gain" in screen() and "█" in screen())
        process.send_signal(number)
        wait_until(lambda: screen() and process.poll() is not None)
        best = json.load(process.stdout)["best"]
    finally:
        process.kill()
        process.communicate()
        os.close(ours), os.close(theirs)
    assert process.returncode == 0
    assert best == {name: int((tmp_path / name).read_text()) for name in "ab"}


def test_the_live_view_shows_the_newest_event_first(tmp_path):
    status = tuning.run(simulated(), tmp_path / "a.db", ticks=600)
    console = Console(width=400, record=True, file=StringIO())
    console.print(render(status))
    screen = console.export_text()
    assert screen.index(status.events[-1].message) < screen.index(status.events[0].message)
    assert status.events[-1].time_s > status.events[0].time_s
