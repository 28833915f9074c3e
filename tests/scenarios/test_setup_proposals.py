"""`!setup`: a proposal, its trial and its adoption. No test lets a connection leave the machine."""

import shlex
import shutil

import pytest

from tests.scenarios.installed import git, make_repo
from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.scenarios.test_hosts import COMPANY_DNS, FETCH
from tests.scenarios.test_operation import follow_manual
from tests.scenarios.test_proof import FIX, temporary_folders
from tests.standins.model import Say

SETUP = "echo installed > ~/packages"
CHECK = "grep -q installed ~/packages"
STATUS = """python3 -c "
import urllib.request
try: urllib.request.urlopen('http://{}')
except OSError as error: print(error.code)
" """
"""Prints 403 for a host that is refused, and 502 for an allowed one, whose name never resolves."""


def proposing(**options):
    words = (word for key, value in options.items() for word in (f"--{key}", value))
    return f"forkbot propose-setup {shlex.join(words)}"


async def proposed(team, button, *before, prompt="!setup", **options):
    """Have the model make a proposal in a new thread. Return that, and the post with a button."""
    team.model.script(bash("\n".join([*before, proposing(**options)])), Say("Proposed."))
    thread = await team.ask(prompt)
    post = await team.post_with_button(thread, button)
    await team.jobs_done()
    return thread, post


async def adopted(team, *before, **options):
    thread, post = await proposed(team, "Adopt setup", *before, **options)
    await team.chat.click(team.chat.alice, post, "Adopt setup")
    await team.post(thread, "adopted this setup")
    await team.jobs_done()
    return thread


async def in_new_thread(team, command, prompt="go"):
    """Return a command's output in a new thread, and the answer's post once all work is over."""
    team.model.script(bash(command), Say("Done."))
    post = await team.answer(await team.ask(prompt), 1)
    await team.jobs_done()
    return team.model.requests[-1].results[-1], post


async def test_a_proposal_is_tried_on_the_default_branch_and_a_maintainer_adopts_it(team):
    chat = team.chat
    git(team.repo, "branch", "other")
    (team.repo / "only-on-main").touch()
    git(team.repo, "add", ".")
    git(team.repo, "commit", "-qm", "More")
    await team.start(platform=f'maintainers = ["{chat.bob}"]')
    check = f"{CHECK} && test -e /tmp/up -a -e only-on-main -a ! -e ~/by-hand"
    options = {"setup": SETUP, "start": "touch /tmp/up", "check": check}
    prompt = "!setup branch:other mind the README"
    thread, post = await proposed(team, "Adopt setup", "touch ~/by-hand", prompt=prompt, **options)
    assert "forkbot suggest-setup" in (asked := team.model.requests[0].prompts[-1])
    assert "mind the README" in asked
    for words in "`setup` worked", "`start` did not fail", "`check` passed", "on `main` at":
        assert words in post.text
    assert "test -e /tmp/up -a -e only-on-main -a ! -e ~/by-hand" in post.text
    await team.until(lambda: not temporary_folders(team))
    assert not list(team.bot.data.glob("environments/*"))

    await chat.click(chat.alice, post, "Adopt setup")
    await team.ephemeral_reply(chat.alice, "Only a maintainer can adopt")
    assert "No such file" in (await in_new_thread(team, "cat ~/packages"))[0]
    await chat.click(chat.bob, post, "Adopt setup")
    assert "start a new one" in (await team.post(thread, "adopted this setup")).text
    seen, answer = await in_new_thread(team, f"cat ~/packages; {FIX}")
    assert "installed" in seen and answer.text.endswith("check passed")
    assert "forkbot runs that check itself" in team.model.requests[-1].system


@one_platform
async def test_an_adoption_outlasts_its_session_and_holds_for_its_name_and_address_alone(team):
    make_repo(team.bot.folder / "other")
    repos = f'{SHOP_TABLE}[repos.twin]\nurl = "shop"\n'
    await team.start(repos=repos)
    await adopted(team, prompt="!setup repo:shop", setup=SETUP, check=CHECK)
    await team.bot.shut_down()
    [log] = team.bot.data.glob("sessions/*.jsonl")
    assert (await team.bot.run("delete", log.stem)).status == 0
    places = {"DATA": team.bot.data, "BACKUP": team.bot.folder / "backup.tar"}
    follow_manual("Backup", team.bot, **places)
    shutil.rmtree(team.bot.data)
    follow_manual("Restore", team.bot, **places)

    doctor = await team.bot.run("doctor", "--repo", "shop")
    assert doctor.status == 0 and f"check: {CHECK}" in doctor.out and "`check` took" in doctor.out
    team.model.script(bash(FIX), Say("Done."))
    asked = await team.bot.run("ask", "--repo", "shop", "fix it")
    assert "check passed" in asked.out + asked.err

    await team.resume()
    assert "installed" in (await in_new_thread(team, "cat ~/packages", "repo:shop go"))[0]
    assert "No such" in (await in_new_thread(team, "cat ~/packages", "repo:twin go"))[0]
    await team.bot.shut_down()
    await team.start(repos='[repos.shop]\nurl = "other"\n')
    assert "No such" in (await in_new_thread(team, "cat ~/packages"))[0]


@one_platform
async def test_threads_keep_what_they_began_with_and_the_adopting_one_gains_the_check(team):
    await team.start()
    older = await team.answered("hello")
    thread = await adopted(team, SETUP, setup=SETUP, check=CHECK)
    assert "uses the check from now on" in team.chat.posts(thread)[-1].text
    await team.look(thread, 2, FIX)
    await team.post(thread, "· check passed")
    assert f"check is now `{CHECK}`" in team.model.requests[-1].prompts[-1]
    assert "No such" in await team.look(older, 2, f"cat ~/packages; {FIX}")
    await team.jobs_done()
    assert "check" not in (await team.answer(older, 2)).text

    later = await team.answered("hello")
    assert CHECK in (await team.result(later, "!setup show")).text
    assert "dropped" in (await team.result(later, "!setup drop")).text
    assert "no adopted setup" in (await team.result(later, "!setup show")).text
    assert "installed" in await team.look(later, 2, "cat ~/packages")
    assert "No such" in (await in_new_thread(team, "cat ~/packages"))[0]


async def test_a_failed_trial_shows_its_lines_and_the_agent_can_go_on_from_them(team):
    chat = team.chat
    await team.start()
    thread, post = await proposed(
        team, "Ask the agent", setup="expr 6 '*' 707; exit 3", check=CHECK
    )
    assert "`setup` failed" in post.text and "`check` was not run" in post.text
    assert post.buttons == ["Try again", "Ask the agent", "Failing lines"]
    await chat.click(chat.alice, post, "Failing lines")
    assert "exit code 3" in (await team.post(thread, "4242")).text

    team.model.script(bash(proposing(check="python3 -m unittest")), Say("Proposed again."))
    await chat.click(chat.alice, post, "Ask the agent")
    red = await team.post_with_button(thread, "Adopt anyway")
    assert "> 4242" in team.model.requests[-1].prompts[-1] and "`check` failed" in red.text


@one_platform
async def test_no_host_is_reached_before_a_maintainer_allows_it(team):
    chat = team.chat
    await team.start(platform=f'maintainers = ["{chat.bob}"]')
    setup = "\n".join(f"{STATUS.format(f'{name}.invalid')} >> ~/codes" for name in "abc")
    check = "test $(grep -c 502 ~/codes) = 3"
    thread, post = await proposed(team, "Allow and try", setup=setup, check=check, host="A.invalid")
    assert "has not been tried" in post.text and "reach `a.invalid`?" in post.text
    assert not team.bot.recorded("setup_tried")
    await chat.click(chat.alice, post, "Allow and try")
    await team.ephemeral_reply(chat.alice, "Only a maintainer")

    await chat.click(chat.bob, post, "Allow and try")
    failed = await team.post_with_button(thread, "Failing lines")
    assert "reach `b.invalid`, `c.invalid`?" in failed.text
    await chat.click(chat.bob, failed, "Allow and try")
    passed = await team.post_with_button(thread, "Adopt setup")
    assert "`a.invalid`, `b.invalid`, `c.invalid`" in passed.text
    await chat.click(chat.bob, passed, "Adopt setup")
    await team.post(thread, "adopted this setup")
    seen, _ = await in_new_thread(team, f"cat ~/codes; {STATUS.format('a.invalid')}")
    assert seen.split()[:4] == ["502"] * 4


@one_platform
async def test_an_adopted_setup_gets_neither_setup_env_nor_other_hosts(team):
    await team.start(repos=f'{SHOP_TABLE}setup_env = ["INDEX_TOKEN"]', INDEX_TOKEN="hunter2-index")
    setup = f"env | grep -c hunter > ~/seen; {STATUS.format('a.invalid')} >> ~/seen"
    await adopted(team, setup=setup, check="test \"$(echo $(cat ~/seen))\" = '0 403'")
    assert (await in_new_thread(team, "cat ~/seen"))[0].split() == ["0", "403"]


@one_platform
async def test_a_host_whose_address_is_private_is_refused_once_it_may_be_looked_up(team):
    team.bot._overrides.append(COMPANY_DNS)
    await team.start()
    host = "packages.example.com"
    thread, post = await proposed(team, "Allow and try", setup=FETCH.format(host), host=host)
    await team.chat.click(team.chat.alice, post, "Allow and try")
    assert "forkbot init --mirrors" in (await team.post(thread, "is private")).text
    await team.jobs_done()
    assert not team.bot.recorded("setup_tried")


@one_platform
async def test_a_bad_proposal_gets_its_reason_and_is_not_stored(team):
    await team.start(repos=f'{SHOP_TABLE}env = ["DB_KEY"]\nstart = "true"', DB_KEY="hunter2-base")
    refusals = {
        'forkbot propose-setup --check "login $DB_KEY"': "cannot hold one of the operator's",
        proposing(check="login $DB_KEY"): "cannot name `DB_KEY`",
        proposing(check="true", host="db.internal"): "`db.internal` is private",
        proposing(check="true", host="localhost"): "`localhost` is private",
        proposing(check="true", host="*.example.com"): "is no host",
        proposing(check="true", host="https://example.com"): "is no host",
        "forkbot propose-setup --check true --host {a..k}.invalid": "may name 10 hosts",
        proposing(check="x" * 1001): "1,001 characters",
        proposing(check="true \u202e"): "cannot be shown",
        proposing(start="serve"): "forkbot.toml sets `start` and wins",
        "forkbot propose-setup": "at least one",
    }
    seen, _ = await in_new_thread(team, "\n".join(refusals))
    for line, reason in zip(seen.splitlines(), refusals.values(), strict=False):
        assert reason in line
    assert seen.count("forkbot: ") == len(refusals)
    assert not team.bot.recorded("setup_proposed") and "hunter2" not in team.bot.stored()


@one_platform
async def test_the_settings_win_key_by_key_and_the_post_says_so(team):
    await team.start(repos=f"{SHOP_TABLE}setup = '{SETUP}'")
    thread = await adopted(team, setup="echo mine > ~/packages", check=CHECK)
    assert "sets `setup`, so yours is left out" in team.model.requests[-1].results[-1]
    text = team.chat.posts(thread)[-1].text
    assert "`setup` (forkbot.toml overrides it) worked" in text and "mine" not in text

    await team.bot.shut_down()
    await team.start(repos=f"{SHOP_TABLE}check = 'test ! -e ~/packages'")
    assert (await in_new_thread(team, FIX))[1].text.endswith("check passed")


@one_platform
async def test_a_damaged_adoption_is_reported_and_can_be_dropped(team):
    await team.start()
    await adopted(team, check="true")
    [file] = team.bot.data.glob("setups/*.json")
    file.write_text("{")
    thread = await team.ask("hello")
    assert "`!setup drop`" in (await team.post(thread, "cannot be read")).text
    assert "dropped" in (await team.result(thread, "!setup drop")).text
    await team.answered("hello")


@pytest.mark.slow
async def test_a_trial_goes_on_after_a_crash_and_can_be_stopped(team):
    await team.start()
    thread = await team.ask(f"!sh {proposing(setup='expr 6 + 4236; sleep 600')}")
    post = await team.post(thread, "4242")
    await team.until(lambda: f'"post":"{post.id}"' in team.bot.stored())
    [before] = temporary_folders(team)
    await team.crash()
    await team.resume()
    await team.until(lambda: set(temporary_folders(team)) - {before})
    await team.until(lambda: "4242" in post.text)
    await team.chat.click(team.chat.alice, post, "Stop")
    await team.until(lambda: "Stopped by" in post.text and not temporary_folders(team))
    assert not team.bot.recorded("setup_tried")


async def test_auto_adopts_what_the_manifests_suggest_only_if_it_passes(team):
    await team.start()
    thread = await team.ask("!setup auto")
    await team.post(thread, "suggest no commands")
    for recipe, outcome in ("false", "`check` failed"), ("true", "adopted this setup"):
        (team.repo / "Makefile").write_text(f"test:\n\t{recipe}\n")
        git(team.repo, "add", ".")
        git(team.repo, "commit", "-qm", "Test")
        assert not list(team.bot.data.glob("setups/*.json"))
        await team.reply(thread, "!setup auto", mention=True)
        assert "make test" in (await team.post(thread, outcome)).text
    assert team.model.requests == []
    assert "suggest:\ncheck: make test" in await team.look(
        thread, 1, f"forkbot suggest-setup; {FIX}"
    )
    await team.post(thread, "· check passed")


@one_platform
async def test_the_thread_that_adopts_a_check_keeps_it_through_an_undo(team):
    await team.start()
    thread = await adopted(team, check="true")
    await team.result(thread, "!undo")
    await team.look(thread, 2, FIX)
    await team.jobs_done()
    assert (await team.answer(thread, 2)).text.endswith("· check passed")


@one_platform
async def test_a_replaced_setup_runs_only_in_the_old_thread_that_still_needs_it(team):
    await team.start()
    await adopted(team, setup="echo old > ~/packages")
    old = await team.answered("hello")
    await adopted(team, setup="echo new > ~/packages")
    assert (await in_new_thread(team, "cat ~/packages"))[0].strip() == "new"
    [result] = team.bot.data.glob("environments/*/result.json")
    built = result.read_text()
    assert (await team.look(old, 2, "cat ~/packages")).strip() == "old"
    assert result.read_text() == built


@one_platform
async def test_a_trial_is_not_adopted_once_the_settings_have_other_commands(team):
    await team.start()
    _, post = await proposed(team, "Adopt setup", setup=SETUP, check=CHECK)
    await team.bot.shut_down()
    await team.start(repos=f'{SHOP_TABLE}check = "exit 7"')
    await team.chat.click(team.chat.alice, post, "Adopt setup")
    await team.ephemeral_reply(team.chat.alice, "have changed since")
    assert not list(team.bot.data.glob("setups/*.json"))


@one_platform
async def test_a_host_that_is_listed_with_one_port_is_still_asked_about(team):
    await team.start(repos=f'{SHOP_TABLE}allow_hosts = ["a.invalid:8443"]')
    _, post = await proposed(team, "Allow and try", check="true", host="a.invalid")
    assert "May a trial reach `a.invalid`" in post.text
