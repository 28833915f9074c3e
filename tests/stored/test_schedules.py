from datetime import UTC, datetime
from pathlib import Path

from bot.chat.schedules.store import ScheduleStore

SAMPLE = Path(__file__).parent / "schedules-1"


def test_the_stored_schedules_open_with_all_their_fields():
    found = {each.prompt: each for each in ScheduleStore(SAMPLE, "slack").all()}
    weekly, paused = found["run the tests"], found["look"]
    assert (weekly.repo, weekly.ref, weekly.model) == ("shop", "main", "test/test-model")
    due = weekly.timing.next_after(weekly.due, datetime(2100, 1, 2, tzinfo=UTC))
    assert weekly.timing.show(due) == "Mon 4 Jan 2100, 09:00 Europe/Berlin"
    assert (paused.timing.every_minutes, paused.failures, paused.pause.is_told) == (300, 3, True)
    assert "The model is broken" in paused.pause.reason
    failed = found["compare them"]
    assert (failed.others, failed.failures, failed.pause) == (("web",), 1, None)
    assert "The model is broken" in failed.last_failure


def test_a_damaged_file_costs_only_its_own_schedule(tmp_path, caplog):
    folder = tmp_path / "schedules" / "slack"
    folder.mkdir(parents=True)
    whole, damaged, _ = sorted(SAMPLE.rglob("*.json"))
    (folder / whole.name).write_bytes(whole.read_bytes())
    (folder / damaged.name).write_bytes(damaged.read_bytes()[:50])
    assert [each.id for each in ScheduleStore(tmp_path, "slack").all()] == [whole.stem]
    assert damaged.name in caplog.text
