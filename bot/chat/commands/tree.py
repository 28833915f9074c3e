"""A fork in chat: a new thread beside the old one, each with a link to the other.

Which answer a command is about.

Commands that move about the tree of answers.
"""

import re
from itertools import takewhile

from bot.branches import adopt as adoption
from bot.branches import history
from bot.branches.branch import Branch
from bot.branches.files import missing_note
from bot.branches.history import number_before
from bot.branches.model import costs
from bot.branches.records import Accepted, Changed, RunStarted
from bot.branches.user_message import title_of
from bot.chat import prompts
from bot.chat.events import ButtonEvent, MessageEvent
from bot.chat.job_records import OpenThread, PostAnswer, PushCommits, RunPrompt
from bot.chat.records import ForkedByReply, Posted, Retracted, ThreadBound
from bot.chat.request import Request
from bot.chat.thread import Thread
from bot.problem import Problem
from bot.render.page import Button
from bot.render.phrases import answer_label, count, list_names
from bot.render.replies import TreeNode, tree_blocks
from bot.render.text.blocks import Link, MessageText


async def fork_thread(
    request: Request, number: int, text: str = "", *, by_reply: bool = False
) -> None:
    parent, event = request.require_thread(), request.event
    if text.strip():
        prompts.require_size(request, text)
        request.require_budget()
    branch = await history.fork(parent.branch, number)
    prompt = await prompts.gather(request, branch, *prompts.split(branch, text))
    with request.transaction():
        if missing := missing_note(branch):
            request.jobs.post_message(branch, event, missing)
        prompts.store(request, branch, prompt)
        address = request.platform.link(parent.place, _first_post(parent, number))
        source = Link(parent.branch.title, address)
        what = (
            f"“{branch.title}”" if branch.prompted else "Reply in this thread to go on from there."
        )
        opening = OpenThread(
            title=title_of(f"Fork: {branch.title}"),
            first=(f"Fork of {answer_label(number)} by {event.author.name}: ", source, f"\n{what}"),
            parent_note=f"{event.author.name} forked {answer_label(number)}",
            by_reply=[*branch.own(Accepted).values()][-1] if by_reply and branch.prompted else None,
        )
        request.enqueue(opening, branch)


async def fork_by_reply(request: Request, reply: MessageEvent) -> None:
    answer = request.require_thread().answer_of(reply.reply_to)
    assert answer, "only a reply to an answer means a fork"
    await fork_thread(request, answer.number, reply.text, by_reply=True)


async def continue_here(request: Request, click: ButtonEvent, entry: str) -> None:
    """The reply was not meant as a fork: stop that, and give its prompt to this thread."""
    parent = request.require_thread()
    forked, origin = parent.branch.own(ForkedByReply).get(entry), f"here:{entry}"
    if forked is None or await request.branches.index.locate(Accepted, origin):
        raise Problem("That prompt is already back in this thread.")
    if click.author.id != forked.said.speaker_id:
        raise Problem(f"Only {forked.said.speaker} can bring their prompt back here.")
    child = await request.threads.find(forked.place)
    said = _as_it_reads_now(forked.said, parent.branch, child.branch) if child else forked.said
    with request.transaction():
        if child:
            child.stop("The prompt went back to the thread that this one was forked from.")
        for background in _first_background(child.branch) if child else ():
            parent.branch.accept(background)
        copy = dict.fromkeys(("replaces", "corrects", "original"))
        copy |= {"origin": origin, "copy_of": said.origin}
        prompt = parent.branch.accept(said.model_copy(update=copy))
        parent.add_participant(click.author, addressed=True)
        request.enqueue(RunPrompt(prompt=prompt))
    request.replace_clicked_post(click, "Continuing here instead of in the fork.")


def _as_it_reads_now(prompt: Accepted, parent: Branch, child: Branch) -> Accepted:
    """Return the latest wording of a fork's first prompt, which its author may have edited."""
    if any(each.origin == prompt.origin for each in parent.own(Retracted).values()):
        raise Problem("That message has been withdrawn. Write your prompt here instead.")
    wordings = [each for each in child.own(Accepted).values() if each.origin == prompt.origin]
    return wordings[-1] if wordings else prompt


def _first_background(branch: Branch) -> list[Accepted]:
    """Return the background that came with a fork's first prompt."""
    return [*takewhile(lambda said: said.background, branch.own(Accepted).values())]


def _first_post(thread: Thread, number: int) -> str | None:
    runs = [answer.run for answer in thread.branch.all_answers.values() if answer.number == number]
    posts = [each for each in thread.branch.own(Posted).values() if each.run in runs]
    gone = {each.post for each in posts if each.outdated}
    return next((each.post for each in posts if each.post not in gone), None)


_NUMBER = re.compile(r"#?(-?[0-9]{1,9})[:,.]?(?:\s+|$)")


def leading_number(request: Request) -> tuple[int | None, str]:
    """The number that is given, or else that of the answer replied to; and the rest of the text."""
    if given := _NUMBER.match(request.text):
        return int(given[1]), request.text[given.end() :]
    event = request.event
    answer = (
        request.require_thread().answer_of(event.reply_to)
        if isinstance(event, MessageEvent)
        else None
    )
    return answer.number if answer else None, request.text


def only_number(request: Request, command: str) -> int | None:
    number, rest = leading_number(request)
    if rest:
        raise Problem(f"`{command}` takes only the number of an answer, as in `{command} 2`.")
    return number


async def fork(request: Request) -> None:
    number, text = leading_number(request)
    last = request.require_thread().branch.latest_number
    await fork_thread(request, last if number is None else number, text)


async def undo(request: Request) -> None:
    branch, number = request.require_thread().branch, only_number(request, "!undo")
    if number is not None and not request.text:  # in reply to the answer that should go
        number = number_before(branch, number)
    await go_back(request, number)


async def undo_answer(request: Request, entry: str) -> None:
    """Handle an answer's Undo button, which asks before it takes back later answers too."""
    branch = request.require_thread().branch
    if entry not in branch.answers:
        raise Problem("That answer is undone already. `!undo N` goes to any answer.")
    first, latest = branch.answers[entry].number, branch.latest_number
    target = number_before(branch, first)
    if first == latest:
        await go_back(request, target, at=latest)
        return
    _claim(request, request.require_thread(), "undo")
    lost = sum(answer.number >= first for answer in branch.answers.values())
    text = (
        f"{request.event.author.name}, undoing answer {first} also takes back "
        f"{count(lost - 1, 'later answer')}, with the files, and goes to {answer_label(target)}."
    )
    button = Button(f"Undo {lost} answers", f"rewind:{target}:{latest}")
    request.reply(text, button)


async def go_back(request: Request, number: int | None, *, at: int | None = None) -> None:
    branch = request.require_thread().branch
    _claim(request, request.require_thread(), "undo")

    def announce() -> None:
        text = (
            f"{request.event.author.name} took the conversation and the files back to "
            f"{answer_label(branch.latest_number)}. `!redo` reverses that, until the next run. "
            f"{missing_note(branch) or ''}"
        )
        button = Button("Redo", f"redo:{history.last_undo(branch)}")
        request.reply(text, button)

    await history.undo(branch, number, announce, at=at)


async def redo(request: Request, *, of: str | None = None) -> None:
    branch, name = request.require_thread().branch, request.event.author.name
    _claim(request, request.require_thread(), "redo")

    def announce() -> None:
        where = answer_label(branch.latest_number)
        request.reply(f"{name} brought the conversation and the files back to {where}.")

    await history.redo(branch, announce, of=of)


async def adopt(request: Request) -> None:
    thread = request.require_thread()
    if thread.branch.forked and thread.in_mid_run:
        raise Problem("This fork is in mid-run. Wait for its answer, or `!stop` it, then adopt.")
    await adopt_or_ask(request, thread.branch, thread.branch.latest_number)


async def adopt_or_ask(request: Request, branch: Branch, number: int) -> None:
    """Adopt a fork's answer, or ask how to if its parent has changes of its own."""
    parent = _claim_parent(request, branch)
    onto = parent.branch.latest_number
    if not (paths := await adoption.rival_paths(branch, number)):
        await adopt_into(request, branch, number, onto)
        return
    which = "this thread" if parent is request.thread else "the parent thread"
    text = (
        f"How should I adopt {answer_label(number)} of ",
        _name(request, branch),
        f"? Since the fork, {which} has changed {list_names(paths)}. Taking the fork's files drops "
        f"those changes, and merging keeps both. `!undo` in {which} takes either back.",
    )
    subject = f"{branch.name}:{number}:{onto}"
    take = Button("Take the fork's files", f"take:{subject}")
    request.reply(text, take, Button("Merge both", f"merge:{subject}"))


async def adopt_into(
    request: Request, branch: Branch, number: int, onto: int, *, replace: bool = False
) -> None:
    """Adopt a fork's answer, provided that its parent is still at answer `onto`."""
    parent, link = _claim_parent(request, branch), request.platform.link

    def announce(adopted: adoption.Adoption) -> None:
        notes: list[MessageText] = [
            (f"{request.event.author.name} adopted ", _name(request, branch))
        ]
        if replace:
            notes.append("Its files took the place of this thread's changes since the fork.")
        if conflicts := adopted.conflicts:
            heading = count(len(conflicts), "conflict")
            notes.append(f"{heading}: {list_names(conflicts)}. Ask me to resolve that, or `!undo`.")
        if copies := adopted.copies:
            notes.append(f"The side that could not stay in place is in {list_names(copies)}.")
        request.enqueue(PostAnswer(answer=adopted.answer, notes=tuple(notes)), parent.branch)
        if parent is not request.thread:
            request.reply(("Adopted into ", Link(parent.branch.title, link(parent.place))))

    await adoption.adopt(branch, number, announce, replace=replace, onto=onto)


async def tree(request: Request) -> None:
    thread = request.require_thread()
    branches = map(thread.branch.relative, thread.branch.log.tree.heads)
    twigs = [_twig(request, each) for each in branches if _has_begun(each)]
    blocks = tree_blocks(twigs, here=thread.branch.name)
    request.reply_with_pages(request.sender.pages_of(blocks))


def _claim(request: Request, thread: Thread, action: str) -> None:
    """Make sure that this person may change a thread's files now."""
    request.require_owner(thread, f"{action} there")
    if thread.in_mid_run:
        which = "This thread" if thread is request.thread else "The parent thread"
        raise Problem(f"{which} is in mid-run. Wait for its answer, or `!stop` it, then {action}.")
    if thread.is_busy_with(PushCommits):
        raise Problem(f"A push is under way. Wait for it, or `!stop` it, then {action}.")
    thread.last_requester = request.event


def _claim_parent(request: Request, branch: Branch) -> Thread:
    parent = request.threads.of(adoption.parent_of(branch))
    assert parent, "a fork is made in its parent's thread"
    _claim(request, parent, "adopt")
    return parent


def _name(request: Request, branch: Branch) -> Link | str:
    """Name a fork by a link to its thread, or a racer without a thread by its model."""
    if bound := branch.own_entries.latest(ThreadBound):
        return Link(branch.title, request.platform.link(bound.place))
    return f"“{branch.title}” from `{branch.model}`"


def _has_begun(branch: Branch) -> bool:
    """A fork whose thread could not be opened has not."""
    return bool(branch.own(ThreadBound)) or bool(branch.own(RunStarted))


def _twig(request: Request, branch: Branch) -> TreeNode:
    forked, bound = branch.forked, branch.own_entries.latest(ThreadBound)
    changed = branch.path.latest(Changed)
    inherited = forked and branch.relative(forked.parent).model == branch.model
    return TreeNode(
        name=branch.name,
        parent=forked.parent if forked else None,
        forked_at=forked.number if forked else 0,
        title=branch.title,
        model=None if inherited else branch.model,
        at=branch.latest_number,
        size=changed.total if changed else None,
        costs=costs(branch),
        link=request.platform.link(bound.place) if bound else None,
    )
