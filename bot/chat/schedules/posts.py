"""Words what people are shown of a schedule."""

from bot.chat.schedules.store import MOST_FAILURES, Pause, Schedule
from bot.render.page import Button
from bot.render.phrases import clip, list_names, one_line

_LONGEST_PROMPT = 100  # characters
_LONGEST_REASON = 300


def summary_of(schedule: Schedule) -> str:
    """Return a schedule's times, maker, repositories and the start of its prompt, in one line."""
    timing = schedule.timing
    prompt = clip(one_line(schedule.prompt), _LONGEST_PROMPT).replace("`", "'")
    reading = f", reading {list_names(schedule.others)}" if schedule.others else ""
    return (
        f"`{timing.words}` ({timing.zone}), by {schedule.maker.person.name}, "
        f"in `{schedule.repo}`{reading}: “{prompt}”"
    )


def state_of(schedule: Schedule) -> str:
    """Say when a schedule runs next, or why it does not."""
    if schedule.pause:
        return describe_pause(schedule, schedule.pause)
    if schedule.due is None:
        return f"Schedule `{schedule.id}` has begun its only run."
    state = f"Schedule `{schedule.id}` runs next on {schedule.timing.show(schedule.due)}."
    if schedule.last_failure:
        return f"{state} It failed last time. {_short(schedule.last_failure)}"
    return state


def describe_skipped(schedule: Schedule, reason: str) -> str:
    return (
        f"{schedule.maker.person.name}, your schedule `{schedule.id}` did not run. "
        f"{_short(reason)} {MOST_FAILURES} failures in a row pause it."
    )


def describe_pause(schedule: Schedule, pause: Pause) -> str:
    failures = f"{schedule.failures} failures in a row" if schedule.failures > 1 else "a failure"
    return f"Schedule `{schedule.id}` is paused after {failures}. {_short(pause.reason)}"


def buttons_of(schedule: Schedule) -> tuple[Button, ...]:
    resume = Button(f"Resume {schedule.id}", f"schedule_resume:{schedule.id}")
    return (resume, remove_button(schedule)) if schedule.pause else (remove_button(schedule),)


def remove_button(schedule: Schedule) -> Button:
    return Button(f"Remove {schedule.id}", f"schedule_remove:{schedule.id}")


def _short(reason: str) -> str:
    return clip(one_line(reason), _LONGEST_REASON)
