"""`!setup`, and the buttons under a proposal for a repository's commands and hosts."""

from bot.branches.records import AcceptedMessage, SessionTarget
from bot.branches.settings import RepoSettings
from bot.branches.setup_proposals import SetupProposed, SetupTried, usable_part
from bot.chat import prompts
from bot.chat.access import pick_repo
from bot.chat.events import ButtonEvent
from bot.chat.job_records import TrySetup
from bot.chat.prompts import PromptOptions, split_options
from bot.chat.request import Request
from bot.chat.setup_trials import adopt_and_describe, queue_trial
from bot.coding.setup_proposals import INSTRUCTIONS, SetupProposal
from bot.problem import Problem
from bot.render.setup_proposals import proposal_blocks
from bot.render.text.markdown import parse_plain

_TASK = "Work out this repository's setup."
_NAME_ONE = "Name one after `!setup`, as `repo:NAME`."


async def setup(request: Request) -> None:
    """Have the agent propose a setup, unless the text is only `auto`, `show` or `drop`."""
    options, text = split_options(request.text)
    word, *rest = text.split(maxsplit=1) or [""]
    later_options, more = split_options("".join(rest))
    handle = {"auto": _auto, "show": _show, "drop": _drop}.get(word.lower())
    if handle and not more:
        await handle(request, options if options != PromptOptions() else later_options)
    else:
        await _ask_agent(request, options, f"{_TASK} {text}".strip())


async def _ask_agent(request: Request, options: PromptOptions, task: str) -> None:
    prompts.require_queue_room(request, task)
    preface = AcceptedMessage(speaker=None, text=INSTRUCTIONS, background=True, belongs_to="prompt")
    await prompts.submit_prompt(request, options, task, preface=preface)


async def _auto(request: Request, options: PromptOptions) -> None:
    """Queue a trial of what the manifests suggest, which is adopted if nothing in it fails."""
    request.require_maintainer("adopt a setup")
    branch = request.branch()
    prompt = await prompts.prepare_prompt(request, branch, options, "")
    if prompt.question:
        raise Problem(f"{prompt.question.text} {'' if branch.base else _NAME_ONE}".strip())
    spec = TrySetup(proposal=None, by_maintainer=True, adopts=True)
    with request.transaction():
        branch.use_model(options.model)
        prompt.context.accept_background(branch)
        if not branch.title:
            branch.set_title_from("Setup")
        if request.thread:
            queue_trial(request.thread, request.event, spec)
        else:
            request.enqueue(spec)


async def _show(request: Request, options: PromptOptions) -> None:
    """Reply with the commands and the adopted hosts that a new thread gets."""
    name, repo = _repo_meant(request, options)
    adopted = request.branches.services.setups.find(name, repo.url)
    heading = f"`{name}` has no adopted setup. `!setup` has the agent propose one."
    if adopted:
        heading = (
            f"{adopted.by} adopted this setup for `{name}` on {adopted.time:%Y-%m-%d}. "
            "`!setup` proposes another, and `!setup drop` removes it."
        )
    mask = request.operator_secrets.mask
    proposal = adopted.proposal if adopted else SetupProposal()
    blocks = [*parse_plain(mask(heading)), *proposal_blocks(proposal, repo.commands, mask)]
    request.reply_with_pages(request.sender.pages_of(blocks))


async def _drop(request: Request, options: PromptOptions) -> None:
    request.require_maintainer("drop a setup")
    name, repo = _repo_meant(request, options)
    if not await request.branches.services.setups.drop(name, repo.url):
        raise Problem(f"`{name}` has no adopted setup.")
    request.reply(
        f"{request.event.author.name} dropped the adopted setup of `{name}`. "
        "Threads that have begun keep its commands, but lose its hosts."
    )


def _repo_meant(request: Request, options: PromptOptions) -> tuple[str, RepoSettings]:
    """Return the repository that a prompt here would get. This starts no session."""
    target = request.thread.branch.target if request.thread else SessionTarget()
    wanted, name = pick_repo(request.repos, request.event, target, options.repo)
    if name is None:
        raise Problem(f"{prompts.which_repo(wanted)} {_NAME_ONE}")
    return name, request.repos[name]


async def press_try(request: Request, click: ButtonEvent, entry: str) -> None:
    """Try a proposal with the hosts that its post asks about, if it asks about any."""
    request.require_maintainer("allow a trial")
    thread = request.require_thread()
    if proposed := thread.branch.own(SetupProposed).get(entry):
        proposal = proposed.proposal
    else:
        tried = _tried(request, entry)
        hosts = (*tried.proposal.hosts, *tried.result.refused)
        proposal = tried.proposal.model_copy(update={"hosts": hosts})
    spec = TrySetup(proposal=usable_part(thread.branch, proposal), by_maintainer=True)
    with request.transaction():
        queue_trial(thread, click, spec)


async def press_adopt(request: Request, click: ButtonEvent, entry: str) -> None:
    """Adopt the proposal that was tried."""
    request.require_maintainer("adopt a setup")
    thread, tried = request.require_thread(), _tried(request, entry)
    request.reply_with_pages(await adopt_and_describe(thread, tried, click.author.name))


async def press_mend(request: Request, click: ButtonEvent, entry: str) -> None:
    """Have the agent propose again after a failed trial, whose result it has been given."""
    failed = _tried(request, entry).result.failed
    await _ask_agent(request, PromptOptions(), f"{_TASK} In the trial, `{failed}` failed.")


def _tried(request: Request, entry: str) -> SetupTried:
    if tried := request.require_thread().branch.own(SetupTried).get(entry):
        return tried
    raise Problem("That trial is not this thread's.")
