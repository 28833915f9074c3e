import pytest

from tests.bot.branches.project import put, skill_file
from tests.scenarios.installed import git
from tests.scenarios.team import SHOP_TABLE, bash

SKILLS = {
    ".claude/skills/audit/SKILL.md": skill_file(
        "audit", "Use when: *totals* look off, @everyone", "Add up $ARGUMENTS by hand."
    ),
    ".claude/skills/bad/SKILL.md": "No front matter.",
}


@pytest.mark.slow
async def test_a_skill_starts_a_thread_and_a_reload_brings_another(team):
    chat, model, house = team.chat, team.model, team.bot.folder / "house"
    put(team.repo, SKILLS)
    git(team.repo, "add", ".")
    git(team.repo, "commit", "-qm", "Add skills")
    house.mkdir()
    blog = '[repos.blog]\nurl = "shop"\n'
    await team.start(repos=f'{SHOP_TABLE}{blog}[knowledge]\nskills = "house"\n')

    await chat.say(chat.alice, "!skill audit", mention=True)
    await team.whisper(chat.alice, "Which repository?")
    await chat.say(chat.alice, "!skill repo:shop audti", mention=True)
    await team.whisper(chat.alice, "Did you mean `audit`?")
    assert not list(team.bot.folder.rglob("*.jsonl"))

    model.script(bash("echo Prices are in euros. > AGENTS.md"))
    thread = await team.ask("!skill Audit repo:Shop the cart")
    answer = await team.answer(thread, 1)
    assert "Skipped `.claude/skills/bad/SKILL.md`: it does not start" in answer.text
    [prompt] = model.requests[0].prompts
    assert "Add up the cart by hand." in prompt and prompt.endswith("skill audit. the cart")

    put(house, {"ship/SKILL.md": skill_file("ship", body="Tag it first.")})
    await team.reply(thread, "!reload")
    report = await team.post(thread, "reloaded the instructions")
    assert "Skills new: `ship`" in report.text and "changed: `AGENTS.md`" in report.text
    await team.reply(thread, "!skill")
    listing = await team.post(thread, "Run a skill with")
    assert "`audit` Use when:" in listing.text and "`ship` Does a thing." in listing.text

    await team.reply(thread, "!skill ship")
    await team.answer(thread, 2)
    first, last = model.requests[0], model.requests[-1]
    assert "Prices are in euros." in "".join(last.prompts) and "Tag it first." in last.prompts[-1]
    assert last.system == first.system and "Prices are in cents." in last.system
    assert model.refused == []
