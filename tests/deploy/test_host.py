import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bot.workspace.remedies import APPARMOR_PROFILE

DEPLOY = Path(__file__).parents[2] / "deploy"
UNIT = (DEPLOY / "forkbot.service").read_text()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    unit = tmp_path / "forkbot.service"
    unit.write_text(UNIT.replace("/opt/forkbot/bin", str(Path(sys.executable).parent)))
    command = ["systemd-analyze", "verify", "--man=no", "--generators=no", unit]
    verified = subprocess.run(command, capture_output=True, text=True)
    assert verified.returncode == 0 and "forkbot.service" not in verified.stderr, verified.stderr


@pytest.mark.skipif(not shutil.which("systemctl"), reason="needs systemctl")
def test_enabling_the_unit_starts_it_at_boot(tmp_path):
    units = tmp_path / "etc/systemd/system"
    units.mkdir(parents=True)
    (units / "forkbot.service").write_text(UNIT)
    subprocess.run(["systemctl", f"--root={tmp_path}", "enable", "forkbot"], check=True)
    assert (units / "multi-user.target.wants/forkbot.service").is_symlink()


def test_restarts_stay_under_discords_logins_for_a_day():
    assert 24 * 3600 / int(re.search(r"^RestartSec=(\d+)$", UNIT, re.M)[1]) < 1000


def test_the_remedy_installs_the_profile_that_is_shipped():
    rules = re.sub(r"#.*", "", (DEPLOY / "apparmor-bwrap").read_text())
    assert rules.split() == APPARMOR_PROFILE.split()
