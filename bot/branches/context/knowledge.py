"""What a branch's model has been told of the project, and how it is told of a change."""

from collections.abc import Iterable, Sequence

from bot.agent.messages import UserMessage
from bot.branches.branch import Branch
from bot.branches.context.knowledge_records import Known, Reloaded
from bot.branches.secrets import commit_secrets
from bot.branches.services import Services
from bot.coding.knowledge.reading import Knowledge, read_knowledge
from bot.coding.knowledge.skills import Skill
from bot.coding.knowledge.wording import news
from bot.sessions.entries import MessageEntry


async def at_commit(services: Services, url: str, commit: str) -> Knowledge:
    shelf = services.workspaces.shelf(url, commit)
    secrets = await commit_secrets(services, url, commit)
    return await read_knowledge(shelf, services.operator, secrets.mask)


def at_start(branch: Branch) -> Knowledge:
    record = branch.path.latest(Known)
    return record.knowledge if record else Knowledge()


def known(branch: Branch) -> Knowledge:
    record = branch.path.latest(Reloaded)
    return record.knowledge if record else at_start(branch)


def standing(branch: Branch) -> str:
    """What messages have told the model that must outlive a compaction. Empty if nothing."""
    record = branch.path.latest(Reloaded)
    return news(at_start(branch), record.knowledge) if record else ""


def learn(branch: Branch, knowledge: Knowledge, outdated_folders: Sequence[str] = ()) -> None:
    """Between runs. A message that waited for the next prompt would outlast an undo."""
    before = known(branch)
    if text := news(before, knowledge, outdated_folders):
        message = UserMessage(content=f"[forkbot: {text}]")
        branch.log.append(branch.name, MessageEntry(message=message))
    if knowledge != before:
        branch.record(Reloaded(knowledge=knowledge))


def without_bodies(knowledge: Knowledge, at_hand: Iterable[Skill]) -> Knowledge:
    """For the log, which need not repeat the skills that can be read again without a sandbox."""
    same = {(skill.path, skill.digest) for skill in at_hand}
    skills = tuple(
        skill.model_copy(update={"body": None}) if (skill.path, skill.digest) in same else skill
        for skill in knowledge.skills
    )
    return knowledge.model_copy(update={"skills": skills})
