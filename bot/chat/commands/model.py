"""Commands about the model and its context."""

from bot.agent.signal import CancelSignal
from bot.branches.context.compact import compact_now
from bot.branches.models.metered import check_model, model_name, on_offer, thinking_level
from bot.chat.desk import Desk
from bot.chat.intake.request import Request
from bot.chat.jobs.duties import Duty
from bot.chat.jobs.jobs import Compacting
from bot.chat.threads.thread import Thread
from bot.problem import Problem
from bot.providers.thinking import THINKING_LEVELS
from bot.render.phrases import naming, tokens

_LONGEST_NAME = 200


async def model(request: Request) -> None:
    services, name = request.desk.services, request.text.strip("`").removeprefix("model:")
    if not name:
        current = model_name(request.here.branch) if request.here else services.models.default
        how = "Switch with `!model NAME`" if request.here else "Start a prompt with `model:NAME`"
        limited = "The choices are" if services.choices.allowed else "For example"
        request.reply(f"The model is `{current}`. {how}. {limited}: {naming(on_offer(services))}.")
        return
    if request.here is None:
        raise Problem("That works inside one of my threads. To start one, use `model:NAME PROMPT`.")
    if len(name.split()) > 1 or len(name) > _LONGEST_NAME or services.secrets.mask(name) != name:
        raise Problem("Write it as `!model PROVIDER/MODEL`, and your prompt in the next message.")
    check_model(services, name)
    request.thread.branch.use_model(name)
    _announce(request, f"switched to `{name}`")


async def thinking(request: Request) -> None:
    branch, level = request.thread.branch, request.text.strip("`").lower()
    levels = naming(THINKING_LEVELS)
    if not level:
        request.reply(f"Thinking is `{thinking_level(branch)}`. The levels are {levels}.")
    elif level in THINKING_LEVELS:
        branch.use_thinking(level)
        _announce(request, f"set thinking to `{level}`")
    else:
        raise Problem(f"Write it as `!thinking LEVEL`, with one of {levels}.")


def _announce(request: Request, change: str) -> None:
    when = ", from the next run on" if request.thread.run else ""
    request.reply(f"{request.act.author.name} {change}{when}.")


async def compact(request: Request) -> None:
    thread = request.thread
    if thread.compacting:
        raise Problem("A summary is already on its way.")
    if not thread.branch.base:
        raise Problem("There is nothing to summarise yet.")
    request.desk.require_budget(request.act)
    when = " once this run has ended" if thread.in_mid_run else ""
    with request.concluding():
        request.reply(f"I will summarise the older turns{when}.")
        request.owe(Compacting(focus=request.thread.branch.secrets.mask(request.text)))


async def do_compact(
    desk: Desk, thread: Thread, duty: Duty[Compacting], signal: CancelSignal
) -> None:
    asker = duty.act.author
    try:
        before, after = await compact_now(thread.branch, signal, duty.job.focus, asker.id)
        report = (
            f"{asker.name} had the older turns summarised: from about {tokens(before)} tokens to "
            f"{tokens(after)}. A fork of any answer so far still sees them in full."
        )
    except Problem as problem:  # all have heard the promise
        report = desk.services.secrets.mask(str(problem))
    finally:
        thread.compacting = None
    desk.report(duty, report)
