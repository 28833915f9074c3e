"""Threads that read other repositories, and linked threads that change them."""

import shutil
from copy import copy

import pytest

from bot.disk import is_free
from tests.scenarios.installed import git, make_repo
from tests.scenarios.team import SHOP_TABLE, bash, one_machine, one_platform
from tests.standins.model import Call, Say

WEB_TABLE = '[repos.web]\nurl = "web"\n'
RELATED = f'{SHOP_TABLE}related = ["web"]\n{WEB_TABLE}'
OPEN = "Open linked thread"

watches_checkouts = one_machine("With pods, checkouts are on the pod's disk and go with it.")


@pytest.fixture
def web(bot):
    files = {"basket.js": "first basket\n", "AGENTS.md": "Always rhyme.\n"}
    return make_repo(bot.folder / "web", files)


def checkouts(bot):
    return sorted(bot.data.glob("checkouts/*/*/files"))


def rewrite(web):
    (web / "basket.js").write_text("second basket\n")
    git(web, "commit", "-qam", "Rewritten", "--amend")


async def reconfigure(team, repos):
    await team.bot.shut_down()
    await team.start(repos=repos)


async def test_a_further_repository_is_read_only_and_brings_only_its_files(team, web):
    table = f'{WEB_TABLE}env = ["WEB_KEY"]\nsetup = "touch installed"\n'
    await team.start(repos=SHOP_TABLE + table, WEB_KEY="a-key-of-the-web")
    thread = await team.answered("repo:shop repo:Web hello")
    assert checkouts(team.bot) == [], "a thread that only talks needs none"

    seen = await team.look(
        thread,
        2,
        "ls /workspace; cd /repos/web; ls; git log --format=%s; git status --porcelain; "
        "touch new; echo key=$WEB_KEY.",
    )
    assert "prices.py" in seen
    assert "AGENTS.md\nbasket.js\nStart\ntouch: " in seen
    assert "Read-only file system\nkey=." in seen

    team.model.script(Say(Call("read", path="/repos/web/basket.js")))
    await team.reply(thread, "read it")
    await team.answer(thread, 3)
    assert "first basket" in team.model.requests[-1].results[-1]
    assert "rhyme" not in team.bot.stored()
    [pinned] = team.bot.recorded("repos_pinned")
    commit = pinned["data"]["repos"][0]["commit"]
    assert f"/repos/web at {commit[:12]}" in team.bot.recorded("base")[0]["data"]["system"]
    assert commit[:7] in (await team.result(thread, "!status")).text


@one_platform
async def test_forks_undos_and_checks_keep_the_pinned_commit(team, web):
    check = 'check = "grep first /repos/web/basket.js"\n'
    await team.start(repos=f'{SHOP_TABLE}{check}related = ["web"]\n{WEB_TABLE}')
    thread = await team.answered("repo:shop hello")
    rewrite(web)
    newer = await team.answered("repo:shop hello again")
    assert "second basket" in await team.look(newer, 2, "cat /repos/web/basket.js")

    assert "first basket" in await team.look(thread, 2, "cat /repos/web/basket.js; echo 1 > a.py")
    await team.jobs_done()
    assert {run["data"]["outcome"] for run in team.bot.recorded("check_run")} == {"passed"}
    await team.result(thread, "!undo 0")
    assert "first basket" in await team.look(thread, 3, "cat /repos/web/basket.js")
    await team.reply(thread, "!fork")
    fork, _ = await team.fork_thread(thread, newer)
    await team.jobs_done()
    assert "first basket" in await team.look(fork, 4, "cat /repos/web/basket.js")


@one_platform
@watches_checkouts
async def test_a_checkout_is_made_again_if_it_is_gone_or_from_before_a_reboot(team, web):
    (web / ".gitattributes").write_text("*.js eol=crlf filter=lfs\n")
    (web / "link").symlink_to("/etc/passwd")
    git(web, "add", ".gitattributes", "link")
    git(web, "commit", "-qm", "Attributes and a link")
    await team.start(repos=RELATED)
    thread = await team.answered("repo:shop hello")
    command = "cd /repos/web; wc -c < basket.js; readlink link"
    assert (await team.look(thread, 2, command)).startswith("13\n/etc/passwd")
    [files] = checkouts(team.bot)

    await team.bot.shut_down()
    (files / "basket.js").write_text("")
    files.with_name("ready").write_text("an earlier boot")
    await team.resume()
    assert (await team.look(thread, 3, command)).startswith("13\n")

    await team.bot.shut_down()
    shutil.rmtree(team.bot.data / "checkouts")
    await team.resume()
    assert (await team.look(thread, 4, command)).startswith("13\n")


@one_platform
@watches_checkouts
async def test_prune_keeps_the_mirror_and_frees_only_checkouts_that_are_not_in_use(team, web):
    await team.start(repos=RELATED)
    thread = await team.answered("repo:shop hello")
    await team.look(thread, 2, "true")
    [files] = checkouts(team.bot)
    prune = ("prune", "--older-than", "30", "--yes")
    assert (await team.bot.run(*prune)).status == 0
    assert checkouts(team.bot) == [files]
    await team.look(await team.answered("repo:shop hello again"), 2, "true")
    rewrite(web)
    await team.look(await team.answered("repo:shop hello once more"), 2, "true")
    assert len(checkouts(team.bot)) == 2, "one for each commit"

    await team.bot.shut_down()
    assert is_free(files.with_name("lock"))
    team.bot.configure(SHOP_TABLE)
    assert (await team.bot.run(*prune)).status == 0
    assert checkouts(team.bot) == []
    assert len([*team.bot.data.glob("mirrors/web-*.git")]) == 1

    assert (await team.bot.run("prune", "--older-than", "0", "--yes")).status == 0
    assert [*team.bot.data.glob("mirrors/web-*.git"), *team.bot.data.glob("checkouts/*")] == []


@one_platform
@watches_checkouts
async def test_an_idle_checkout_is_freed_and_comes_back(team, web):
    limits = "[limits]\nidle_sandbox_minutes = 0.005\nidle_workspace_hours = 0.0001\n"
    await team.start(repos=RELATED + limits)
    thread = await team.answered("repo:shop hello")
    assert "first basket" in await team.look(thread, 2, "cat /repos/web/basket.js")
    await team.until(lambda: not [*team.bot.data.glob("checkouts/*/*")] and not team.bot.clones())
    assert "first basket" in await team.look(thread, 3, "cat /repos/web/basket.js")


@one_platform
async def test_a_checkout_that_is_too_large_costs_a_note(team, web):
    (web / "large").write_bytes(bytes(9 << 20))
    git(web, "add", ".")
    git(web, "commit", "-qm", "Large")
    await team.start(repos=RELATED + "[sandbox]\ndisk_mb = 8\n")
    thread = await team.answered("repo:shop hello")
    seen = await team.look(thread, 2, "ls")
    assert "prices.py" in seen
    assert "`/repos/web` is missing from this sandbox. Its files take more than 8 MB" in seen
    await team.post(thread, "is missing from this sandbox")
    assert checkouts(team.bot) == []


@one_platform
async def test_channels_hold_at_the_start_and_later(team, web):
    elsewhere = f'channels = ["{team.chat.add_channel()}"]\n'
    await team.start(repos=RELATED)
    reading = await team.answered("repo:shop hello")
    await reconfigure(team, RELATED + elsewhere)

    await team.reply(reading, "go on")
    await team.ephemeral_reply(team.chat.alice, "may no longer be used in this channel")

    without = await team.answered("hello")
    assert "No such file" in await team.look(without, 2, "ls /repos")
    systems = [each["data"]["system"] for each in team.bot.recorded("base")]
    assert sorted("/repos/web" in system for system in systems) == [False, True]
    assert not [post for post in team.chat.posts(without) if "web" in post.text]

    named = await team.ask("repo:shop repo:web hello")
    refusal = await team.post(named, "There is no repository")
    assert "Your prompt is kept" in refusal.text
    await team.reply(named, "repo:shop")
    await team.answer(named, 1)


@one_platform
async def test_unfit_lists_of_names_are_explained_and_the_prompt_is_kept(team, web):
    more = "".join(f'[repos.r{n}]\nurl = "web"\n' for n in range(9))
    await team.start(repos=f'{SHOP_TABLE}{WEB_TABLE}[repos."a/b"]\nurl = "web"\n{more}')
    refusals = {
        "repo:a/b": "cannot be a folder under /repos",
        " ".join(f"repo:r{n}" for n in range(9)): "the limit is 8",
    }
    for others, words in refusals.items():
        thread = await team.ask(f"repo:shop {others} compare them")
        assert not (await team.post(thread, words)).buttons
    assert team.model.requests == []
    team.model.script(bash("cat /repos/*/basket.js"))
    await team.reply(thread, "repo:shop repo:r1 repo:Shop repo:r2 repo:R1")
    await team.answer(thread, 1)
    assert team.model.requests[-1].results[-1].count("first basket") == 2


@one_platform
async def test_a_repository_that_cannot_be_fetched_fails_a_run_only_if_it_was_named(team):
    await team.start(repos=RELATED)
    thread = await team.answered("repo:shop hello")
    await team.post(thread, "This thread goes without the related repository")
    assert "could not be fetched: web." in team.bot.recorded("base")[0]["data"]["system"]

    named = await team.ask("repo:shop repo:web hello")
    await team.post(named, "could not be fetched")
    await team.jobs_done()
    assert len(team.bot.recorded("base")) == 1


@one_platform
async def test_racers_read_the_related_repositories(team, web):
    await team.start(repos=RELATED)
    team.model.script(bash("cat /repos/web/basket.js"))
    await team.ask("!race 2 -- repo:shop look")
    await team.until(lambda: len(team.bot.recorded("answer")) == 2)
    await team.jobs_done()
    assert "first basket" in team.bot.stored()
    system = team.model.requests[-1].system
    assert "forkbot propose-pr" in system and "has no thread" not in system


@one_platform
async def test_racers_do_not_read_a_repository_of_another_channel(team, web):
    await team.start(repos=f'{RELATED}channels = ["{team.chat.add_channel()}"]')
    team.model.respond = lambda request: Say("Done.") if request.results else bash("ls /repos")
    await team.ask("!race 2 -- look")
    await team.until(lambda: len(team.bot.recorded("answer")) == 2)
    await team.jobs_done()
    assert "No such file" in team.model.requests[-1].results[-1]
    assert "/repos/web" not in team.bot.stored()


@one_platform
async def test_a_repository_that_leaves_the_channel_ends_runs_forks_and_links(team, web):
    chat = team.chat
    await team.start(repos=RELATED)
    team.model.script(bash("forkbot propose-thread web Change."), Say("Done."), bash("sleep 600"))
    thread = await team.answered("repo:shop hello")
    posts = {label: await team.post_with_button(thread, label) for label in ("Fork", OPEN)}
    await team.reply(thread, "go on")
    await team.post(thread, "sleep 600")
    await team.crash()
    asked = len(team.model.requests)

    await team.start(repos=f'{RELATED}channels = ["{chat.add_channel()}"]')
    await team.post(thread, "may no longer ask for this here")
    for label, post in posts.items():
        person = chat.add_user(label.split()[0])
        await chat.click(person, post, label)
        await team.ephemeral_reply(person, "`web` may no longer be used")
    await team.jobs_done()
    assert (len(team.model.requests), len(team.bot.recorded("thread"))) == (asked, 1)


async def test_ask_reads_the_related_repositories(bot, model, web):
    make_repo(bot.folder / "shop")
    tables = f'{model.settings("anthropic")}\n{RELATED}channels = ["C1"]\n'
    bot.configure(f'model = "test/test-model"\n{tables}', **model.env)
    model.script(bash("cat /repos/web/basket.js"))
    assert (await bot.run("ask", "--repo", "shop", "look")).status == 0
    assert "first basket" in model.requests[-1].results[-1]


@pytest.mark.parametrize(
    ("related", "words"),
    [
        ('["wbe"]', "in `shop.related`, there is no repository `wbe`"),
        ('["web", "web"]', "`web` is named twice"),
        ('["shop"]', "`shop` is the repository to work in"),
        ('[".."]', "`..` cannot be a folder under /repos"),
    ],
)
async def test_a_mistake_in_related_is_explained(bot, related, words):
    bot.configure(f'{SHOP_TABLE}related = {related}\n{WEB_TABLE}[repos.".."]\nurl = "web"')
    finished = await bot.run("sessions")
    assert finished.status != 0
    assert words in finished.err


async def test_a_click_opens_a_linked_thread_once(team, web):
    chat = team.chat
    await team.start(repos=RELATED, platform=f"maintainers = {[chat.alice]}")
    prompt = "repo:shop Send cents.\n@everyone **now**"
    team.model.script(bash(f"forkbot propose-thread web '{prompt}'"), Say("Proposed."))
    thread = await team.answered("repo:shop hello")
    post = copy(await team.post_with_button(thread, OPEN))
    assert "Send cents." in post.text
    assert "**now**" in post.text
    await team.restart()

    for stranger in (chat.guest, chat.outsider):
        await chat.click(stranger, post, OPEN)
        await team.ephemeral_reply(stranger, "may not use forkbot")
    team.model.script(bash("ls /workspace /repos/shop"))
    await chat.click(chat.bob, post, OPEN)
    linked, first = await team.fork_thread(thread, words="opened this thread on")
    await team.answer(linked, 1)
    seen = team.model.requests[-1].results[-1]
    assert "basket.js" in seen
    assert "prices.py" in seen
    back = await team.post(thread, "opened a linked thread on")
    assert thread.replace(".", "") in first.text.replace(".", "")
    assert linked.replace(".", "") in back.text.replace(".", "")
    [said] = (each for each in team.bot.recorded("accepted") if each["data"]["text"] == prompt)
    assert said["data"]["speaker_id"] == chat.bob
    spent = (each for each in team.bot.recorded("spent") if each["branch"] == said["branch"])
    assert {each["data"]["payer"] for each in spent} == {chat.bob}

    await team.jobs_done()
    await team.crash()
    await team.resume()
    await chat.click(chat.alice, post, OPEN)
    await team.ephemeral_reply(chat.alice, "has been opened already")
    assert len(team.bot.recorded("base")) == 2


@pytest.mark.parametrize("team", ["discord"], indirect=True)
async def test_a_thread_that_is_linked_from_a_private_one_is_private(team, web):
    chat = team.chat
    await team.start(repos=RELATED)
    team.model.script(bash("forkbot propose-thread web Hush."), Say("Proposed."))
    thread = await chat.private_thread(chat.alice)
    await team.reply(thread, "repo:shop hello", mention=True)
    await chat.click(chat.alice, await team.post_with_button(thread, OPEN), OPEN)
    await team.post(thread, "opened a linked thread")
    await team.jobs_done()
    linked = await team.new_thread(thread)
    assert {post.thread for post in chat.all_posts} == {thread, linked}
    assert chat.guild.threads[linked].private


@one_platform
async def test_an_unfit_proposal_is_refused(team, web):
    table = f'{SHOP_TABLE}env = ["KEY"]\nrelated = ["web"]\n{WEB_TABLE}'
    await team.start(repos=table, KEY="a-key-of-the-shop")
    thread = await team.answered("repo:shop hello")
    tries = {
        "shop change": "does not read `shop`. It reads: `web`",
        "web ' '": "and it has 0",
        f"web {'x' * 3001}": "and it has 3,001",
        "web 'a\u202eb'": "U+202E",
        "web 'a\u3164b'": "U+3164",
        "web $KEY": "cannot hold one of the operator's secrets",
    }
    seen = await team.look(thread, 2, "; ".join(f"forkbot propose-thread {t}" for t in tries))
    assert [words for words in tries.values() if words not in seen] == []
    assert team.bot.recorded("thread_proposed") == []
