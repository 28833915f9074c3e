"""Who the pushed commits are by."""

from dataclasses import replace

from bot.workspace.api import Authorship
from tests.bot.workspace.published import BRANCH, push_as_ada

BOT = "shop-bot <bot@example.com>"
COMMIT = "echo 1 > {0}; git add .; git commit -qm {0}"
OTHERS = Authorship("renamed <new@example.com>", ("Requested-by: Alice", "Requested-by: Bob"))


def log(source, fields):
    return source.git("log", "--reverse", f"--format={fields}", f"main..{BRANCH}").splitlines()


async def test_the_agents_commits_and_the_draft_are_attributed_and_others_are_not(author, source):
    signed = "echo 1 > a; git add .; git commit -qsm a -m 'Note: it is no trailer.\nAt all.'"
    borrowed = f"{COMMIT.format('b')} --author='Ada <ada@example.com>'"
    prepared = await author.publish(f"{signed}; {borrowed}; echo 1 > c")
    assert log(source, "%an <%ae>") == [BOT, "Ada <ada@example.com>", BOT]
    assert log(source, "%cn <%ce>") == [BOT] * 3
    trailers = [f"Signed-off-by: {BOT};Requested-by: Alice", "", "Requested-by: Alice"]
    assert log(source, "%(trailers:separator=;)") == trailers
    assert await author.sh("git status --short; git rev-parse HEAD") == prepared.commit


async def test_a_second_push_is_a_fast_forward_though_the_credits_changed(author, source):
    first = await author.publish(COMMIT.format("a"))
    author.authorship = OTHERS
    await author.publish(COMMIT.format("b"))
    assert log(source, "%H")[0] == first.commit
    assert log(source, "%an %(trailers:valueonly,separator=+)") == [
        "shop-bot Alice",
        "renamed Alice+Bob",
    ]


async def test_a_clone_from_before_the_push_goes_on_from_the_pushed_copies(author, source):
    before = await author.sh(f"{COMMIT.format('a')} -s; git rev-parse HEAD")
    first = await author.publish("echo 1 > b")
    author.authorship = OTHERS
    await author.sh(f"git reset -q {before}")
    assert (await author.publisher.preview()).published

    theirs = push_as_ada(source, {"a": "2\n"})
    assert await author.publisher.merge_pushed("Keep it") == 1
    prepared = await author.publish(COMMIT.format("c"))
    assert log(source, "%H")[1:] == [first.commit, theirs, prepared.commit]
    assert prepared.notes == ()


async def test_what_was_pushed_under_the_placeholder_stays_as_it_is(author, source):
    wanted, author.authorship = author.authorship, Authorship()
    first = await author.publish(COMMIT.format("a"))
    author.authorship = wanted
    await author.publish(COMMIT.format("b"))
    assert log(source, "%H")[0] == first.commit
    assert log(source, "%ae") == ["forkbot@localhost", "bot@example.com"]


async def test_merges_and_replays_are_attributed_too(author, source):
    await author.publish(COMMIT.format("a"))
    push_as_ada(source, {"theirs": "1\n"})
    merged = await author.publish("echo 1 > b")
    assert sorted(log(source, "%ae %ce")) == [
        "ada@example.com ada@example.com",
        *["bot@example.com bot@example.com"] * 3,
    ]
    source.git("merge", "--squash", merged.commit)
    source.git("commit", "-m", "Squashed")
    source.git("branch", "--move", BRANCH, "forkbot/earlier")
    author.destination = replace(author.destination, merged=merged.commit)
    await author.publish(COMMIT.format("c"))
    assert log(source, "%s %ae %ce %(trailers:separator=;)") == [
        "c bot@example.com bot@example.com Requested-by: Alice"
    ]


async def test_a_fork_goes_on_from_the_copies_that_its_parent_got_merged(author, source):
    shared = await author.sh(f"{COMMIT.format('a')}; git rev-parse HEAD")
    parents = await author.publish()
    source.git("merge", "--no-ff", "-m", "Merged", BRANCH)
    source.git("branch", "--delete", BRANCH)
    author.authorship, author.ours = OTHERS, set()
    await author.publish(f"git reset -q {shared}; echo 2 > a")
    assert log(source, "%P") == [parents.commit]


async def test_unusual_commits_keep_their_words_and_get_the_author(author, source):
    latin = r"git -c i18n.commitEncoding=latin1 commit -q --allow-empty -m $'Caf\xe9'"
    renamed = "git -c user.name=Agent commit -qs --allow-empty -m Renamed"
    author.authorship = Authorship(BOT, ("Requested-by: Zoë",))
    await author.publish(f"{latin}; {renamed}; echo 1 > a")
    assert set(log(source, "%an <%ae>%n%cn <%ce>")) == {BOT}
    assert log(source, "%s|%(trailers:separator=;)") == [
        "Café|Requested-by: Zoë",
        f"Renamed|Signed-off-by: {BOT};Requested-by: Zoë",
        "Fix it|Requested-by: Zoë",
    ]


async def test_a_sign_off_that_is_added_to_a_pushed_commit_is_pushed(author, source):
    await author.publish(COMMIT.format("a"))
    same_second = "GIT_COMMITTER_DATE=$(git log -1 --format=%cI)"
    await author.publish(f"{same_second} git commit -qs --amend --no-edit")
    assert log(source, "%(trailers:key=Signed-off-by,valueonly,separator=;)") == [BOT]


async def test_a_rebase_or_a_pick_changes_only_what_is_not_on_the_remote(author, source):
    await author.publish(COMMIT.format("a"))
    source.git("switch", "-c", "feature")
    picked = source.commit({"feature": "1\n"})
    source.git("switch", "main")
    newer = source.commit({"newer": "1\n"})
    rebased = await author.publish(
        f"git fetch -q; git rebase origin/main; git cherry-pick {picked}"
    )
    assert log(source, "%P")[0] == newer
    third = await author.publish(f"git merge -q --no-edit origin/feature; {COMMIT.format('b')}")
    assert source.git("rev-parse", f"{third.commit}~2", f"{third.commit}~^2").split() == [
        rebased.commit,
        picked,
    ]
    assert sorted(log(source, "%ae %ce %(trailers:valueonly,separator=;)|")) == [
        "ada@example.com ada@example.com |",
        "ada@example.com bot@example.com |",
        *["bot@example.com bot@example.com Alice|"] * 3,
    ]
