"""A new user's first prompt: behind a company's package mirror, or with files in Git LFS."""

import shutil
import tomllib
from subprocess import DEVNULL

import pytest

from tests.bot.workspace.proxy import indexes
from tests.bot.workspace.proxy.conftest import certificate, serve
from tests.scenarios.installed import COMMAND, git, make_repo
from tests.scenarios.keyboard import at_a_terminal
from tests.scenarios.team import bash, one_platform
from tests.scenarios.test_terminal import Terminal

__all__ = ["certificate", "serve"]

OFFLINE = ("--platform", "none", "--model", "fake", "--toolchain", "none")
INSTALL = "python3 -m pip install -q --target . greeting"
TEST = "python3 -c 'import greeting; print(greeting.TEXT.upper())'"


@pytest.mark.slow
async def test_init_carries_the_mirror_in_and_the_first_prompt_installs(bot, serve, certificate):
    index, files = serve(certificate), serve(certificate)
    index.pages = files.pages = indexes.python(files.url)
    index.pages["/six/"] = index.pages["/greeting/"]
    (config := bot.folder / "home/.config/pip").mkdir(parents=True)
    login = index.url.replace("://", "://ada:hunter2-hunter2@")
    (config / "pip.conf").write_text(f"[global]\nindex-url = {login}\ncert = {certificate}\n")
    make_repo(bot.folder / "shop")
    bot.configure("")

    before = await bot.run("doctor")
    assert f'sandbox.mirrors.pip = "{index.url}"' in before.out and "init --mirrors" in before.out
    commands = "--repo", "shop", "--setup", INSTALL, "--check", TEST
    async with at_a_terminal(bot, "init", *OFFLINE, *commands) as person:
        await person.answers("Use these in the sandbox", "")
        await person.answers("Allow that too?", "")
        assert await person.status() == 0
    answer = await bot.run("ask", f"$ {TEST}; cat /etc/pip.conf; env")

    assert "INSTALLED" in answer.out
    settings = (bot.folder / "forkbot.toml").read_text()
    assert "hunter2" not in before.out + person.screen + settings + answer.out
    assert not any("Authorization" in headers for _, headers in index.requests)
    after = await bot.run("doctor")
    assert f"✓ The pip mirror on {index.host} answers." in after.out and "lacks" not in after.out


async def test_with_no_settings_the_hosts_mirror_is_used_only_after_init(bot, serve):
    shop, index = make_repo(bot.folder / "shop"), serve()
    index.pages = indexes.python(index.url)
    nothing = await bot.run("init", "--mirrors", cwd=shop, stdin=DEVNULL)
    assert nothing.status == 0 and not (shop / "forkbot.toml").exists()

    bot.env["PIP_INDEX_URL"] = index.url
    unasked = await bot.run("ask", f"$ curl -s {index.url}/greeting/", cwd=shop)
    assert "its address is private" in unasked.err and index.requests == []

    assert (await bot.run("init", "--mirrors", cwd=shop, stdin=DEVNULL)).status == 0
    settings = tomllib.loads((shop / "forkbot.toml").read_text())
    assert settings == {"sandbox": {"mirrors": {"pip": index.url}}}
    assert "INSTALLED" in (await bot.run("ask", f"$ {INSTALL}; {TEST}", cwd=shop)).out


async def test_a_default_registry_at_a_private_address_is_offered_too(bot, serve, certificate):
    index = serve(certificate)
    (pip := bot.folder / "pip3").write_text(f"#!/bin/sh\necho '(default {index.url})'")
    pip.chmod(0o755)
    bot.env |= {"PATH": f"{bot.folder}:{bot.env['PATH']}", "PIP_NO_INDEX": ""}
    bot.configure("")
    assert (await bot.run("init", "--mirrors", stdin=DEVNULL)).status == 0
    settings = tomllib.loads((bot.folder / "forkbot.toml").read_text())
    assert settings["sandbox"]["mirrors"] == {"pip": index.url}


async def test_what_init_wrote_is_no_uncommitted_change(bot, model):
    shop = make_repo(bot.folder / "shop", {".gitignore": "build/"})
    (shop / "forkbot.toml").write_text(model.settings("anthropic"))
    bot.env |= model.env
    flags = "--platform", "none", "--repo", ".", "--model", "test/test-model", "--no-verify"
    await bot.run("init", *flags, cwd=shop, stdin=DEVNULL)
    assert git(shop, "status", "--porcelain").split() == ["M", ".gitignore", "??", "forkbot.toml"]

    async def is_warned():
        async with Terminal(bot, program=[COMMAND, "chat"], cwd=shop) as terminal:
            drawn = await terminal.after("The model is", "\x11")  # Ctrl+Q
            await terminal.status()
        return "uncommitted" in drawn

    assert not await is_warned()
    with (shop / ".gitignore").open("a") as rules:
        rules.write("dist/\n")
    assert await is_warned()


@one_platform
@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
async def test_git_lfs_files_have_their_content_and_the_model_hears_of_a_missing_one(team):
    git(team.repo, "lfs", "install", "--local")
    git(team.repo, "lfs", "track", "*.bin")
    for name in "logo", "lost", "later":
        (team.repo / f"{name}.bin").write_text(f"the {name}\n")
    git(team.repo, "add", ".gitattributes", "logo.bin", "lost.bin")
    git(team.repo, "commit", "-qm", "Add pictures")
    git(team.repo, "switch", "-qc", "next")
    git(team.repo, "add", "later.bin")
    git(team.repo, "commit", "-qm", "Add another")
    git(team.repo, "switch", "-q", "main")
    for stored in team.repo.glob(".git/lfs/objects/*/*/*"):
        if stored.read_text() == "the lost\n":
            stored.unlink()
    await team.start()

    team.model.script(bash("cat logo.bin; git status -s; git switch -q next; cat later.bin"))
    thread = await team.answered("look at the pictures")
    [result] = team.model.requests[-1].results
    assert result.startswith("the logo\nthe later\n")
    assert "This file is a pointer: `lost.bin`" in result
    assert "`lost.bin`" in (await team.answer(thread, 1)).text
    await team.look(thread, 2, "echo changed > logo.bin")
    await team.result(thread, "!undo")
    assert await team.look(thread, 3, "cat logo.bin; git status -s") == "the logo\n"
