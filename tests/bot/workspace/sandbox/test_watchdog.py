import pytest

from bot.workspace.sandbox.usage import ProcessUsage
from bot.workspace.sandbox.watchdog import Activity


def process(ticks=0, written=0):
    return ProcessUsage("folder", 1, ticks, written, 0, None)


@pytest.mark.parametrize(
    ("now", "was_asked", "pause", "next_pause"),
    [
        ([process()], True, 0.25, 30),
        ([process(), process()], True, 8, 0.25),
        ([process(), process(ticks=17)], False, 8, 0.25),
        ([process(), process(written=1 << 20)], False, 8, 0.25),
        ([process(), process(ticks=16)], False, 8, 16),
        ([process(), process()], False, 16, 30),
    ],
    ids=["nothing runs", "asked", "computing", "writing", "ticking over", "asleep"],
)
def test_the_less_a_sandbox_does_the_less_it_is_looked_at(now, was_asked, pause, next_pause):
    did = Activity.between([process()], now, was_asked=was_asked)
    assert did.next_pause(pause) == next_pause
