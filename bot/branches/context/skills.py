"""The skills that people can run by name. It needs no sandbox, so it never waits for a tool."""

import posixpath
from difflib import get_close_matches

from bot.branches.branch import Branch
from bot.branches.context import knowledge
from bot.branches.services import Services
from bot.coding.knowledge.reading import Knowledge
from bot.coding.knowledge.skills import Skill, parse_skill
from bot.coding.knowledge.text import Fault
from bot.problem import Problem
from bot.workspace.git.urls import public_url
from bot.workspace.sandbox.protocol import WORKSPACE

_ECHO = 70  # characters


async def before_a_run(services: Services, repo: str, ref: str | None) -> Knowledge:
    """What a session would start with."""
    url = services.repos[repo].url
    # An old mirror will do for a list. The run that follows tells the thread of its age.
    start = await services.workspaces.fetch(url, ref, tell=lambda note: None)
    return await knowledge.at_commit(services, public_url(url), start.commit)


def named(known: Knowledge, name: str) -> Skill:
    """By its own name or else its folder's, in any letter case."""
    wanted = name.strip("`\"'/,.:").lower()
    by_folder = {posixpath.basename(skill.folder).lower(): skill for skill in known.skills}
    skills = by_folder | {skill.name.lower(): skill for skill in known.skills}
    if wanted in skills:
        return skills[wanted]
    opening = f"There is no skill `{wanted.replace('`', '')[:_ECHO]}` here."
    for fault in known.faults:
        if wanted in fault.path.lower().split("/")[2:]:
            raise Problem(f"{opening} {fault}")
    nearest = get_close_matches(wanted, skills, n=1)
    hint = f" Did you mean `{skills[nearest[0]].name}`?" if nearest else ""
    raise Problem(f"{opening}{hint} `!skill` lists them. In a thread, `!reload` finds new ones.")


async def with_body(branch: Branch, skill: Skill) -> Skill:
    """Fetches what the log leaves out."""
    services, base = branch.services, branch.base
    if skill.body is not None or base is None:
        return skill
    if skill.path.startswith(WORKSPACE):
        shelf = services.workspaces.shelf(base.url, base.commit)
        [found] = await shelf([posixpath.relpath(skill.path, WORKSPACE)])
    else:
        lent, _ = await services.operator.skill_files()
        found = lent.get(skill.path)
    try:
        return parse_skill(skill.path, found, branch.secrets.mask)
    except Problem as problem:
        fault = Fault(path=skill.path, reason=str(problem))
        raise Problem(f"{fault} `!reload` brings the list up to date.") from None
