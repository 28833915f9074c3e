"""Makes, lists, removes and resumes schedules for the people who ask."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256

import anyio

from bot.branches.records import SessionTarget
from bot.chat.access import pick_repo, usable_repos
from bot.chat.job_records import Requester
from bot.chat.prompts import PromptOptions, pick_others, split_options, which_repo
from bot.chat.request import Request
from bot.chat.schedules.posts import buttons_of, remove_button, state_of, summary_of
from bot.chat.schedules.runner import ScheduleRunner
from bot.chat.schedules.store import Schedule
from bot.chat.schedules.times import parse_timing
from bot.problem import Problem
from bot.render.phrases import list_names

MOST_PER_CHANNEL = 10  # two buttons each, and a post has room for 25
_MOST_FROM_ELSEWHERE = 5  # in one list, with a button each
MOST_PER_PERSON = 20
LONGEST_PROMPT = 4000  # characters
_FETCH_SECONDS = 30
_SEPARATOR = re.compile(r"(?:^|\s)--(?:\s|$)|—|(?<!\w)–|–(?!\w)")  # phones make `--` a dash
_COMMAND = re.compile(r"![a-z]+(?!\S)", re.IGNORECASE)
_USAGE = (
    "Write it as `!schedule WHEN -- PROMPT`, such as "
    "`!schedule weekdays 09:00 Europe/Berlin -- run the tests, and look into any failure`."
)


class ScheduleRequest:
    """A command or a click that concerns the schedules of its channel."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._person, self._channel = request.event.author, request.event.place.channel
        self._runner = ScheduleRunner(
            request.branches, request.sender, request.tasks, request.jobs, request.access
        )
        self._store = self._runner.store

    async def make(self) -> None:
        """Store and start the schedule that the request's text describes."""
        new = await self._parse()
        # One lock for all new schedules, so that two at once cannot pass a limit together.
        async with self._store.lock("new"):
            if known := self._store.find(new.id):  # the message was edited, or delivered again
                if (known.timing, known.prompt) != (new.timing, new.prompt):
                    raise Problem(
                        f"That message has already made the schedule `{known.id}`, which an edit "
                        "does not change. Remove it with `!schedules`, and send a new message."
                    )
            else:
                self._require_room_in_channel()
                self._require_room_for(self._person.id)
                await self._store.save(new)
                self._runner.start(new.id)
        self._confirm("Scheduled", known or new)

    async def list_all(self) -> None:
        """Show the channel's schedules, and any pause that the asker could not be told of."""
        here = self._in_channel()
        lines = [f"{summary_of(each)}\n{state_of(each)}" for each in here]
        lines = lines or [f"This channel has no schedule. {_USAGE}"]
        buttons = [button for each in here for button in buttons_of(each)]
        own = (each for each in self._made_by(self._person.id) if each not in here)
        untold = [each for each in own if each.pause and not each.pause.is_told]
        for schedule in untold[:_MOST_FROM_ELSEWHERE]:
            # People here may not know that channel, so nothing of it is shown.
            lines.append(
                f"Your schedule `{schedule.id}` in another channel is paused. I cannot post "
                "there, so that channel may be deleted or archived, or closed to me."
            )
            buttons.append(remove_button(schedule))
        self._request.reply("\n\n".join(lines), *buttons)

    async def remove(self, name: str) -> None:
        """Remove a schedule. Its maker may do so from any channel, since its own may be gone."""
        known = [*self._in_channel(), *self._made_by(self._person.id)]
        async with self._changing(name, "remove", known) as schedule:
            await self._store.remove(schedule.id)
        is_here = schedule.maker.place.channel == self._channel
        what = summary_of(schedule) if is_here else f"`{schedule.id}`."
        self._request.reply(f"{self._person.name} removed the schedule {what}")

    async def resume(self, name: str) -> None:
        async with self._changing(name, "resume", self._in_channel()) as schedule:
            if not schedule.pause:
                raise Problem("That schedule is not paused.")
            self._require_room_for(schedule.maker.person.id)
            schedule = schedule.resumed(datetime.now(UTC))
            await self._store.save(schedule)
            self._runner.start(schedule.id)
        self._confirm("Resumed", schedule)

    async def _parse(self) -> Schedule:
        """Return the schedule that the request asks for, with all checked that can be now."""
        request, event = self._request, self._request.event
        when, *rest = _SEPARATOR.split(request.text, maxsplit=1)
        options, prompt = split_options("".join(rest).strip())
        if not (when.strip() and prompt):
            raise Problem(_USAGE)
        if _COMMAND.match(prompt):
            raise Problem("A schedule cannot run a command. Say in words what the agent should do.")
        if len(prompt) > LONGEST_PROMPT:
            raise Problem(
                f"A schedule's prompt may have {LONGEST_PROMPT:,} characters. "
                "Put the rest in a file of the repository, and name that."
            )
        if request.operator_secrets.mask(request.text) != request.text:
            raise Problem("That holds a secret, which I would have to store, so I kept nothing.")
        timing, due = parse_timing(when, request.limits.schedule_time_zone, datetime.now(UTC))
        if await request.sender.read(partial(request.platform.is_private, event.place)):
            raise Problem(
                "A schedule runs in its channel, where more people would see it than in this "
                "private thread. Make it in the channel."
            )
        if options.model:
            request.models.check(options.model)
        repo, others = await self._check_repos(options)
        return Schedule(
            id=sha256(request.origin.encode()).hexdigest()[:8],
            maker=Requester(place=event.place, person=event.author, shared=event.shared),
            timing=timing,
            prompt=prompt,
            repo=repo,
            others=others,
            ref=options.branch,
            model=options.model,
            due=due,
        )

    async def _check_repos(self, options: PromptOptions) -> tuple[str, tuple[str, ...]]:
        """Return the repository to run in and those to read, as a prompt here would have them."""
        request = self._request
        if options.pull_of:
            raise Problem("In a schedule, name a pull request as `repo:NAME pr:NUMBER`.")
        target = request.thread.branch.target if request.thread else SessionTarget()
        wanted, repo = pick_repo(request.repos, request.event, target, options.repo)
        if repo is None:
            names = list_names(usable_repos(request.repos, request.event))
            raise Problem(f"{which_repo(wanted)} After the `--`, write `repo:` and one of {names}.")
        others = pick_others(request, target, options, repo)
        if options.branch:
            workspaces = request.branches.services.workspaces
            with anyio.move_on_after(_FETCH_SECONDS):  # after that, the first firing finds out
                await workspaces.fetch_or_reuse(request.repos[repo].url, options.branch)
        return repo, others

    @asynccontextmanager
    async def _changing(
        self, name: str, action: str, known: list[Schedule]
    ) -> AsyncIterator[Schedule]:
        """Yield one of the known schedules under its lock, if the asker may change it."""
        missing = Problem("This channel has no such schedule. `!schedules` lists them.")
        if name not in (each.id for each in known):
            raise missing
        async with self._store.lock(name):
            if (schedule := self._store.find(name)) is None:
                raise missing
            is_maker = schedule.maker.person.id == self._person.id
            if not (is_maker or self._request.access.is_maintainer(self._person)):
                raise Problem(f"Only a maintainer, or whoever made a schedule, can {action} it.")
            yield schedule

    def _confirm(self, verb: str, schedule: Schedule) -> None:
        lines = [f"{verb} {summary_of(schedule)}", state_of(schedule)]
        if self._request.platform.name.startswith("terminal"):
            lines.append("It fires only while `forkbot chat` is open on this repository.")
        self._request.reply("\n".join(lines), *buttons_of(schedule))

    def _require_room_in_channel(self) -> None:
        if len(self._in_channel()) >= MOST_PER_CHANNEL:
            raise Problem(
                f"A channel may have {MOST_PER_CHANNEL} schedules. Remove one with `!schedules`."
            )

    def _require_room_for(self, maker: str) -> None:
        # Paused ones do not count, because they cost nothing.
        if sum(not each.pause for each in self._made_by(maker)) >= MOST_PER_PERSON:
            raise Problem(f"One person may have {MOST_PER_PERSON} schedules. Remove one first.")

    def _in_channel(self) -> list[Schedule]:
        return [each for each in self._store.all() if each.maker.place.channel == self._channel]

    def _made_by(self, maker: str) -> list[Schedule]:
        return [each for each in self._store.all() if each.maker.person.id == maker]
