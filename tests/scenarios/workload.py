"""People who keep a bot busy at random, with a model and a witness that tell each task apart."""

import asyncio
import re
from collections import Counter
from dataclasses import dataclass, field

from tests.standins.chat import BOT
from tests.standins.model import Call, Say

TASK = re.compile(r"task-\d+-")
RACERS = ("left", "right")
"""The names of the models that race."""
_KINDS = ["start", "slash", "race", *["prompt"] * 4, "queue", "sh", *["fork", "undo", "pr"] * 2]


class Witness:
    """Counts how often each task's command ran. No undo or fork can take that back."""

    async def __aenter__(self):
        self.runs = Counter()
        self._server = await asyncio.start_server(self._note, "127.0.0.1", 0)
        self.host = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exception):
        self._server.close()

    async def _note(self, reader, writer):
        self.runs.update(re.findall(r"task-\d+-\w*", (await reader.readline()).decode()))
        writer.write(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
        writer.close()

    def script(self):
        """Return the script that reports a task here, through the sandbox's egress proxy."""
        request = f"GET http://{self.host}/$1 HTTP/1.1\\r\\nHost: {self.host}\\r\\n\\r\\n"
        return (
            "exec 3<>/dev/tcp/127.0.0.1/${HTTP_PROXY##*:}\n"
            f'printf "{request}" >&3; head -1 <&3 > /dev/null; echo $1 >> done.txt; sleep 0.2\n'
        )


def respond(request):
    """Runs each task's command unless it has tried to, then says which tasks are done."""
    if request.system.startswith("You write pull requests"):
        return Say("Title: Note the tasks\nCommit: Note more tasks\n\nThey are in done.txt.")
    if request.model in RACERS:
        return _compete(request)
    answered = {task for text in request.answers for task in re.findall(r"done (task-\d+-)", text)}
    since_a_stop = "\n".join(request.prompts).rpartition("Your last run was stopped")[2]
    asked = re.findall(r"do (task-\d+-)", since_a_stop)
    tasks = [task for task in dict.fromkeys(asked) if task not in answered]
    if fresh := [task for task in tasks if f"bash witness {task}" not in request.text]:
        return Say("On it.", *(Call("bash", command=f"bash witness {task}") for task in fresh))
    filler = "All is well here.\n\n" * 250 if any(task.endswith("7-") for task in tasks) else ""
    return Say(filler, *(f"done {task} " for task in tasks), "Bye.")


def _compete(request):
    """Reply as a racer, whose task is the race's task followed by the racer's name."""
    task = TASK.search(request.prompts[0])[0] + request.model
    if f"bash witness {task}" not in request.text:
        return Say("On it.", Call("bash", command=f"bash witness {task}"))
    return Say(f"Ran {task}.")


@dataclass
class Workload:
    team: object
    dice: object
    channels: list
    prompts: list = field(default_factory=list)
    starts: list = field(default_factory=list)
    forks: list = field(default_factory=list)
    commands: list = field(default_factory=list)
    unacknowledged: list = field(default_factory=list)
    undos: list = field(default_factory=list)
    races: list = field(default_factory=list)
    pushes: list = field(default_factory=list)
    _count: int = 0

    async def go_on(self):
        while True:
            await asyncio.sleep(self.dice.expovariate(1 / 0.9))
            await asyncio.shield(self.send())

    async def send(self, kind=None):
        chat, dice = self.team.chat, self.dice
        self._count += 1
        task, user = f"task-{self._count}-", chat.alice
        answered = [p for p in chat.all_posts if p.author == BOT and "Fork" in p.buttons]
        kind = kind or dice.choice(_KINDS)
        if not answered or kind == "start":
            self.starts.append(task)
            self.prompts.append(task)
            await chat.say(user, f"do {task}", mention=True, channel=dice.choice(self.channels))
        elif kind == "slash":
            self.unacknowledged.append(task)
            await chat.try_slash(user, f"do {task}", channel=dice.choice(self.channels))
        elif kind == "race":
            self.races.append(task)
            text = f"!race {' '.join(f'test/{name}' for name in RACERS)} -- compete in {task}"
            await chat.say(user, text, mention=True, channel=dice.choice(self.channels))
        else:
            post = dice.choice(answered[-6:])
            text = {
                "prompt": f"do {task}",
                "queue": f"!queue do {task}",
                "fork": f"!fork do {task}",
                "undo": "!undo",
                "pr": "!pr",
                "sh": f"!sh bash witness {task}",
            }[kind]
            said = await chat.say(user, text, thread=post.thread)
            self.prompts += [task] * (kind in ("prompt", "queue", "fork"))
            self.forks += [task] * (kind == "fork")
            self.commands += [task] * (kind == "sh")
            self.undos += [said] * (kind == "undo")
            self.pushes += [said] * (kind == "pr")

    async def disturb(self):
        chat, dice = self.team.chat, self.dice
        while True:
            await asyncio.sleep(dice.expovariate(1 / 3))
            call = dice.choice(["post", "post", "edit", "thread", "history"])
            match dice.choice(["429", "500", "503", "lost", "lost", "drop", "silence"]):
                case "lost" if call != "history":
                    chat.lose_next_reply(call)
                case "drop":
                    await chat.drop_connections()
                case "silence":
                    chat.go_silent()
                case status if status.isdigit():
                    chat.fail_next(call, int(status))
