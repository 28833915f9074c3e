"""The step that carries this machine's package mirrors into the sandbox."""

import textwrap

from adapters.cli.doctor.mirrors import shown, try_mirrors
from adapters.cli.host_mirrors import find_mirrors
from adapters.cli.init.interview import Interview
from adapters.findings import Finding


def set_up(interview: Interview) -> None:
    draft, screen, wanted = interview.draft, interview.screen, interview.flags.mirrors
    if wanted is False:
        screen.say("They are left out.")
        return
    screen.busy("looking")
    found = find_mirrors()
    lacking = found.beyond(draft.base.settings.sandbox)
    for remark in found.remarks:
        screen.show(Finding("warning", remark))
    if not lacking:
        screen.say("The settings have this machine's." if found.settings else "None was found.")
        return
    screen.say(f"This machine's package managers use:\n{textwrap.indent(shown(lacking), '  ')}")
    if not (wanted or interview.can_ask):
        screen.say("To use these in the sandbox, give --mirrors.")
    elif wanted or interview.confirm("Use these in the sandbox, and allow them?", default=True):
        for key, value in lacking.items():
            draft.set(key, value)
        _allow_further_hosts(interview)


def _allow_further_hosts(interview: Interview) -> None:
    """A mirror may keep its files on another host, which only its answers show."""
    draft, further, key = interview.draft, list[str](), ("sandbox", "allow_hosts")

    async def try_each() -> list[Finding]:
        survey = await try_mirrors(draft.setup)
        further.extend(survey.further_hosts)
        return survey.findings

    interview.passes("the mirrors", try_each)
    if further:
        interview.screen.say(f"They keep their files on {', '.join(further)}.")
        if interview.flags.mirrors or interview.confirm("Allow that too?", default=True):
            draft.set(key, [*draft.settings.get(key, ()), *further])
