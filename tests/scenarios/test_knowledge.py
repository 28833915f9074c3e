import re

import pytest

from tests.bot.branches.project import Link, put, skill_file
from tests.scenarios.installed import git
from tests.scenarios.team import SHOP_TABLE, bash, one_platform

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
    await team.ephemeral_reply(chat.alice, "Which repository?")
    await chat.say(chat.alice, "!skill repo:shop audti", mention=True)
    await team.ephemeral_reply(chat.alice, "Did you mean `audit`?")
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


@one_platform
async def test_the_model_knows_its_machine_and_other_agents_instructions(team):
    model, kit = team.model, team.bot.folder / "kit"
    put(team.repo, {".claude/CLAUDE.md": "- Follow @docs/style.md.", "docs/style.md": "No tabs."})
    git(team.repo, "add", ".")
    git(team.repo, "commit", "-qm", "Add instructions")
    put(kit, {"bin/deno": "", "../unseen/bun": "", "bin/bun": Link("../../unseen/bun")})
    for program in (kit / "bin").iterdir():
        program.chmod(0o755)
    repo = f'{SHOP_TABLE}setup = "touch ~/built"\nstart = "echo up"\nenv = ["SHOP_KEY"]\n'
    sandbox = f'[sandbox]\ntoolchains = ["{kit}"]\nenv = {{ CI = "1" }}\n'
    hosts = 'allow_hosts = ["pkg.example.com"]\n'
    await team.start(repos=repo + hosts + sandbox, SHOP_KEY="k3y-0123456789")
    thread = await team.answered("hello")

    system = model.requests[0].system
    there, missing = re.findall(r"(?:PATH include|has not installed): (.*)\.", system)
    look = f"for p in {there}, {missing}; do hash ${{p%,}} 2>&- && echo $p; done; true"
    assert (await team.look(thread, 2, look)).replace(",", "").split() == there.split(", ")
    assert "deno" in there and "variables: CI, SHOP_KEY." in system and "k3y" not in system
    for fact in ("`touch ~/built`", "`echo up`", "pkg.example.com", "`forkbot send", "No tabs."):
        assert fact in system
    assert "Your machine" not in "".join(model.requests[-1].prompts)

    await team.bot.shut_down()
    await team.start(repos=repo + hosts.replace("pkg", "new") + sandbox, SHOP_KEY="k3y-0123456789")
    for number in (3, 4):
        await team.reply(thread, "go on")
        await team.answer(thread, number)
    *_, told, after = model.requests[-1].prompts
    assert "new.example.com" in told and "Your machine" not in after
    assert model.requests[-1].system == system
