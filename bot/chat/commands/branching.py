"""Commands that move through the tree of answers: `!fork`, `!undo`, `!redo`, `!adopt`, `!tree`."""

import re
from itertools import takewhile

from bot.branches import history
from bot.branches.adopt import Adoption, adopt, parent_of, rival_paths
from bot.branches.branch import Branch
from bot.branches.files import missing_note
from bot.branches.model import costs
from bot.branches.records import AcceptedMessage, AnswerChanges, RunStarted, SessionBase
from bot.branches.user_message import title_of
from bot.chat import prompts
from bot.chat.events import ButtonEvent, MessageEvent
from bot.chat.job_records import OpenThread, PostAnswer, PushCommits, RunPrompt
from bot.chat.proof import stop_undone_proofs
from bot.chat.records import ForkedByReply, Posted, Retracted, ThreadBound
from bot.chat.request import Request
from bot.chat.thread import Thread
from bot.problem import Problem
from bot.render.page import Button
from bot.render.phrases import answer_label, count, list_names
from bot.render.replies import TreeNode, tree_blocks
from bot.render.text.blocks import Link, MessageText

NOT_AN_ANSWER = "Only my finished answers can be forked. Pick one of those."
_NUMBER = re.compile(r"#?(-?[0-9]{1,9})[:,.]?(?:\s+|$)")


# !fork


async def fork(request: Request) -> None:
    """Open a thread from an answer, by default the latest. Any further text is its prompt."""
    number, text = leading_number(request)
    latest = request.require_thread().branch.latest_number
    await fork_thread(request, latest if number is None else number, text)


async def press_fork(request: Request, click: ButtonEvent, answer: str) -> None:
    """Handle a Fork button, which names the entry of an answer or of the session's start."""
    thread = request.require_thread()
    is_start = answer in thread.branch.path.records(SessionBase)
    await fork_thread(request, 0 if is_start else clicked_number(thread, click, answer))


async def fork_by_reply(request: Request, reply: MessageEvent) -> None:
    """Fork the earlier answer that a message replies to, with the message as the prompt."""
    answer = request.require_thread().answer_of(reply.reply_to)
    assert answer, "only a reply to an answer means a fork"
    await fork_thread(request, answer.number, reply.text, by_reply=True)


async def fork_thread(
    request: Request, number: int, text: str = "", *, by_reply: bool = False
) -> None:
    """Fork an answer, and queue a thread for the fork. The two threads link to each other."""
    parent, event = request.require_thread(), request.event
    if text.strip():
        prompts.require_size(request, text)
        request.require_budget()
    branch = await history.fork(parent.branch, number)
    prompt = await prompts.prepare_prompt(request, branch, *prompts.split_options_for(branch, text))
    with request.transaction():
        if missing := missing_note(branch):
            request.jobs.post_message(branch, event, missing)
        prompts.store_prompt(request, branch, prompt)
        address = request.platform.link(parent.place, _first_post(parent, number))
        source = Link(parent.branch.title, address)
        what = (
            f"“{branch.title}”"
            if branch.was_prompted
            else "Reply in this thread to go on from there."
        )
        opening = OpenThread(
            title=title_of(f"Fork: {branch.title}"),
            first=(f"Fork of {answer_label(number)} by {event.author.name}: ", source, f"\n{what}"),
            parent_note=f"{event.author.name} forked {answer_label(number)}",
            by_reply=[*branch.own(AcceptedMessage).values()][-1]
            if by_reply and branch.was_prompted
            else None,
        )
        request.enqueue(opening, branch)


def _first_post(thread: Thread, number: int) -> str | None:
    """Return the first post of an answer, if this thread has one that is not outdated."""
    runs = [answer.run for answer in thread.branch.all_answers.values() if answer.number == number]
    posts = [each for each in thread.branch.own(Posted).values() if each.run in runs]
    gone = {each.post for each in posts if each.outdated}
    return next((each.post for each in posts if each.post not in gone), None)


async def press_continue_here(request: Request, click: ButtonEvent, entry: str) -> None:
    """Handle "Continue here instead": stop a fork made by a reply, and run its prompt here."""
    parent = request.require_thread()
    forked, origin = parent.branch.own(ForkedByReply).get(entry), f"here:{entry}"
    if forked is None or await request.branches.index.locate(AcceptedMessage, origin):
        raise Problem("That prompt is already back in this thread.")
    if click.author.id != forked.said.speaker_id:
        raise Problem(f"Only {forked.said.speaker} can bring their prompt back here.")
    child = await request.threads.find(forked.place)
    said = _latest_wording(forked.said, parent.branch, child.branch) if child else forked.said
    with request.transaction():
        if child:
            child.stop("The prompt went back to the thread that this one was forked from.")
        for background in _first_background(child.branch) if child else ():
            parent.branch.accept(background)
        # The copy is a new prompt here, so it keeps no link to its edits in the fork.
        copy = dict.fromkeys(("replaces", "corrects", "original"))
        copy |= {"origin": origin, "copy_of": said.origin}
        prompt = parent.branch.accept(said.model_copy(update=copy))
        parent.add_participant(click.author, addressed=True)
        request.enqueue(RunPrompt(prompt=prompt))
    request.replace_clicked_post(click, "Continuing here instead of in the fork.")


def _latest_wording(prompt: AcceptedMessage, parent: Branch, child: Branch) -> AcceptedMessage:
    """Return the latest wording of a fork's first prompt, which its author may have edited."""
    if any(each.origin == prompt.origin for each in parent.own(Retracted).values()):
        raise Problem("That message has been withdrawn. Write your prompt here instead.")
    wordings = [
        each for each in child.own(AcceptedMessage).values() if each.origin == prompt.origin
    ]
    return wordings[-1] if wordings else prompt


def _first_background(branch: Branch) -> list[AcceptedMessage]:
    """Return the background that came with a fork's first prompt."""
    return [*takewhile(lambda said: said.background, branch.own(AcceptedMessage).values())]


# !undo and !redo


async def undo(request: Request) -> None:
    """Go back one answer, or to the answer whose number is given."""
    branch, number = request.require_thread().branch, only_number(request, "!undo")
    if number is not None and not request.text:  # a bare `!undo` in reply to an answer undoes it
        number = history.number_before(branch, number)
    await _undo_to(request, number)


async def press_undo(request: Request, click: ButtonEvent, entry: str) -> None:
    """Handle an answer's Undo button, which asks before it takes back later answers too."""
    thread = request.require_thread()
    branch = thread.branch
    if entry not in branch.answers:
        raise Problem("That answer is undone already. `!undo N` goes to any answer.")
    first, latest = branch.answers[entry].number, branch.latest_number
    target = history.number_before(branch, first)
    if first == latest:
        await _undo_to(request, target, at=latest)
        return
    _claim_files(request, thread, "undo")
    lost = sum(answer.number >= first for answer in branch.answers.values())
    text = (
        f"{request.event.author.name}, undoing answer {first} also takes back "
        f"{count(lost - 1, 'later answer')}, with the files, and goes to {answer_label(target)}."
    )
    request.reply(text, Button(f"Undo {lost} answers", f"rewind:{target}:{latest}"))


async def press_confirm_undo(request: Request, click: ButtonEvent, subject: str) -> None:
    """Handle "Undo N answers". `subject` has the answer to go to, and the latest at the time."""
    target, latest = map(int, subject.split(":"))
    await _undo_to(request, target, at=latest)


async def _undo_to(request: Request, number: int | None, *, at: int | None = None) -> None:
    """Go to an answer, or back by one. With `at`, that must still be the latest answer."""
    thread = request.require_thread()
    branch = thread.branch
    _claim_files(request, thread, "undo")

    def announce() -> None:
        text = (
            f"{request.event.author.name} took the conversation and the files back to "
            f"{answer_label(branch.latest_number)}. `!redo` reverses that, until the next run. "
            f"{missing_note(branch) or ''}"
        )
        request.reply(text, Button("Redo", f"redo:{history.last_undo(branch)}"))

    await history.undo(branch, number, announce, at=at)
    stop_undone_proofs(thread)


async def redo(request: Request, *, of: str | None = None) -> None:
    """Reverse the last undo. With `of`, that must be the undo with this entry."""
    thread = request.require_thread()
    branch, name = thread.branch, request.event.author.name
    _claim_files(request, thread, "redo")

    def announce() -> None:
        where = answer_label(branch.latest_number)
        request.reply(f"{name} brought the conversation and the files back to {where}.")

    await history.redo(branch, announce, of=of)


async def press_redo(request: Request, click: ButtonEvent, undo_entry: str) -> None:
    await redo(request, of=undo_entry)


def _claim_files(request: Request, thread: Thread, action: str) -> None:
    """Raise a `Problem` unless the author may change a thread's files now.

    The author then becomes the thread's last requester, for whom any notice is posted.
    """
    request.require_owner(thread, f"{action} there")
    if thread.in_mid_run:
        which = "This thread" if thread is request.thread else "The parent thread"
        raise Problem(f"{which} is in mid-run. Wait for its answer, or `!stop` it, then {action}.")
    if thread.is_busy_with(PushCommits):
        raise Problem(f"A push is under way. Wait for it, or `!stop` it, then {action}.")
    thread.last_requester = request.event


# !adopt


async def adopt_fork(request: Request) -> None:
    """Merge the latest answer of this thread, which is a fork, into its parent."""
    thread = request.require_thread()
    if thread.branch.forked and thread.in_mid_run:
        raise Problem("This fork is in mid-run. Wait for its answer, or `!stop` it, then adopt.")
    await _adopt_or_ask(request, thread.branch, thread.branch.latest_number)


async def press_adopt_racer(request: Request, click: ButtonEvent, answer: str) -> None:
    racer = racer_of(request.require_thread(), answer)
    await _adopt_or_ask(request, racer, racer.all_answers[answer].number)


async def press_confirm_adopt(
    request: Request, click: ButtonEvent, subject: str, *, replace: bool
) -> None:
    """Handle "Take the fork's files" or "Merge both", which `_adopt_or_ask` has offered."""
    name, number, onto = subject.split(":")
    branch = _fork_named(request.require_thread(), name)
    await _adopt_into_parent(request, branch, int(number), int(onto), replace=replace)


async def _adopt_or_ask(request: Request, branch: Branch, number: int) -> None:
    """Adopt a fork's answer, or ask how to if its parent has changes of its own."""
    parent = _claim_parent(request, branch)
    onto = parent.branch.latest_number
    if not (paths := await rival_paths(branch, number)):
        await _adopt_into_parent(request, branch, number, onto)
        return
    which = "this thread" if parent is request.thread else "the parent thread"
    text = (
        f"How should I adopt {answer_label(number)} of ",
        _link_to(request, branch),
        f"? Since the fork, {which} has changed {list_names(paths)}. Taking the fork's files drops "
        f"those changes, and merging keeps both. `!undo` in {which} takes either back.",
    )
    subject = f"{branch.name}:{number}:{onto}"
    take = Button("Take the fork's files", f"take:{subject}")
    request.reply(text, take, Button("Merge both", f"merge:{subject}"))


async def _adopt_into_parent(
    request: Request, branch: Branch, number: int, onto: int, *, replace: bool = False
) -> None:
    """Adopt a fork's answer, provided that its parent is still at answer `onto`."""
    parent, link = _claim_parent(request, branch), request.platform.link

    def announce(adopted: Adoption) -> None:
        who = request.event.author.name
        notes: list[MessageText] = [(f"{who} adopted ", _link_to(request, branch))]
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

    await adopt(branch, number, announce, replace=replace, onto=onto)


def _claim_parent(request: Request, branch: Branch) -> Thread:
    """Return the thread of a fork's parent, if the author may change its files now."""
    parent = request.threads.of(parent_of(branch))
    assert parent, "a fork is made in its parent's thread"
    _claim_files(request, parent, "adopt")
    return parent


def _link_to(request: Request, branch: Branch) -> Link | str:
    """Name a fork by a link to its thread, or a racer without a thread by its model."""
    if bound := branch.own_entries.latest(ThreadBound):
        return Link(branch.title, request.platform.link(bound.place))
    return f"“{branch.title}” from `{branch.model}`"


# !tree


async def tree(request: Request) -> None:
    """Show the session's threads and racers."""
    thread = request.require_thread()
    branches = map(thread.branch.in_same_session, thread.branch.log.tree.heads)
    nodes = [_tree_node(request, each) for each in branches if _has_begun(each)]
    blocks = tree_blocks(nodes, here=thread.branch.name)
    request.reply_with_pages(request.sender.pages_of(blocks))


def _has_begun(branch: Branch) -> bool:
    """Return whether a branch has a thread or a run. A fork that failed to open has neither."""
    return bool(branch.own(ThreadBound)) or bool(branch.own(RunStarted))


def _tree_node(request: Request, branch: Branch) -> TreeNode:
    forked, bound = branch.forked, branch.own_entries.latest(ThreadBound)
    changed = branch.path.latest(AnswerChanges)
    inherited = forked and branch.in_same_session(forked.parent).model == branch.model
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


# Which answer or branch is meant


def leading_number(request: Request) -> tuple[int | None, str]:
    """Return the answer that a command is about, and the rest of its text.

    That is the number at the start of the text, or else the answer that the message replies to.
    """
    if given := _NUMBER.match(request.text):
        return int(given[1]), request.text[given.end() :]
    if not isinstance(request.event, MessageEvent):
        return None, request.text
    answer = request.require_thread().answer_of(request.event.reply_to)
    return answer.number if answer else None, request.text


def only_number(request: Request, command: str) -> int | None:
    """Like `leading_number`, for a command that takes no other text."""
    number, rest = leading_number(request)
    if rest:
        raise Problem(f"`{command}` takes only the number of an answer, as in `{command} 2`.")
    return number


def clicked_number(thread: Thread, click: ButtonEvent, entry: str) -> int:
    """Return the number of the answer that a button names, or else of the post that was clicked."""
    answer = thread.branch.all_answers.get(entry) or thread.answer_of(click.post)
    if answer is None:
        raise Problem(NOT_AN_ANSWER)
    return answer.number


def racer_of(thread: Thread, answer: str) -> Branch:
    """Return the branch of an answer, if it is a racer or a fork that the thread may adopt."""
    if entry := thread.branch.log.tree.entries.get(answer):
        return _fork_named(thread, entry.branch)
    raise Problem("That racer is not this thread's.")


def _fork_named(thread: Thread, name: str) -> Branch:
    """Return the fork with this name, if it was forked from the thread or from its parent."""
    here = thread.branch
    parents = here.name, here.forked and here.forked.parent
    if name in here.log.tree.heads:
        branch = here.in_same_session(name)
        if branch.forked and branch.forked.parent in parents:
            return branch
    raise Problem("That fork is not this thread's.")
