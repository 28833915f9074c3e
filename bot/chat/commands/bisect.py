"""`!bisect`, which searches a thread's answers for the one that broke a command."""

from bot.chat import prompts
from bot.chat.commands.runs import parse_shell_command, require_no_secret
from bot.chat.job_records import BisectAnswers
from bot.chat.request import Request
from bot.problem import Problem

_USAGE = "Write it as `!bisect COMMAND`, such as `!bisect make test`."


async def bisect(request: Request) -> None:
    """Queue a search of the answers so far. Without a command, it uses the repository's check."""
    thread = request.require_thread()
    branch = thread.branch
    request.require_maintainer("use `!bisect`")
    if not branch.answers:
        raise Problem("There is no answer here yet, so there is nothing to search.")
    if command := parse_shell_command(request.text):
        prompts.require_size(request, command)
        await require_no_secret(branch, command)
    elif request.text:
        raise Problem(_USAGE)
    elif not (branch.repo and branch.repo.check):
        raise Problem(f"This repository has no `check` to search with. {_USAGE}")
    if thread.is_busy_with(BisectAnswers):
        raise Problem("I am already searching this thread's answers. Wait for that, or stop it.")
    with request.transaction():
        if echo := request.echo():
            request.reply(echo)
        request.enqueue(BisectAnswers(number=branch.latest_number, command=command or None))
