"""Histories that were rewritten: by a force-push, by a rebase, or by a squash merge."""

import re
from dataclasses import replace

import pytest

from bot.problem import Problem
from tests.bot.workspace.published import BRANCH, files, push_as_ada

NEXT = "forkbot/next"


async def refusal(author, reason):
    with pytest.raises(Problem, match=reason) as caught:
        await author.publisher.prepare("Fix it")
    return str(caught.value)


def command(text):
    return re.search(r"`(git rebase --onto .*)`", text)[1]


def squash(author, source):
    head = source.git("rev-parse", BRANCH)
    source.git("merge", "--squash", BRANCH)
    source.git("update-ref", "refs/pull/1/head", head)
    source.git("branch", "-D", BRANCH)
    source.commit({"upstream": "later"})
    author.destination = replace(author.destination, branch=NEXT, merged=head)
    return head


async def test_a_commit_that_was_taken_back_is_not_pushed_again(author, source):
    first = await author.publish("touch a")
    leak = push_as_ada(source, {"customers.csv": "oops"})
    second = await author.publish("touch b")
    source.git("branch", "-f", BRANCH, first.commit)
    with pytest.raises(Problem, match=f"removed `{leak[:12]}`"):
        await author.publisher.push(second.commit)

    source.git("branch", "-D", BRANCH)
    await author.sh("git reset -q --soft origin/main")
    await refusal(author, f"removed `{leak[:12]}`.* a file that it added")

    source.commit({"upstream": "later"})
    await author.sh(f"git reset -q {second.commit}; git pull -q --no-rebase; touch c")
    await author.publish(command(await refusal(author, leak[:12])))
    assert source.git("diff", "--name-only", "main", BRANCH).split() == ["a", "b", "c"]
    assert leak not in source.git("rev-list", BRANCH)


async def test_nor_is_its_copy_on_the_threads_next_branch(author, source):
    first = await author.publish("touch a")
    push_as_ada(source, {"app.py": "oops"})
    assert await author.publisher.merge_pushed("So far") == 1
    source.git("branch", "-f", BRANCH, first.commit)
    source.commit({"upstream": "later"})
    await author.sh("git pull -q --rebase")
    author.destination = replace(author.destination, branch=NEXT)
    await refusal(author, f"from `{BRANCH}` by a force-push")


@pytest.mark.slow
async def test_a_rebase_keeps_anothers_commit_as_theirs(author, source):
    await author.publish("echo ours > app.py")
    push_as_ada(source, {"ada": "if a:\n  b\n"})
    source.commit({"other": "other"})
    source.git("switch", BRANCH)
    source.git("merge", "--no-edit", "main")
    source.git("switch", "main")
    assert await author.publisher.merge_pushed("So far") == 2
    source.commit({"app.py": "upstream\n"})
    rebased = await author.sh("git pull -q --rebase -X theirs; git rev-parse HEAD")
    for forgery in ("printf 'if a:\\nb\\n' > ada", "export HOW=--reset-author"):
        await author.sh(f"{forgery}; git commit -qa --amend --no-edit $HOW")
        await refusal(author, "must merge `main` rather than rebase")
        await author.sh(f"git reset -q --hard {rebased}")

    prepared = await author.publish()
    assert (prepared.merged, len(prepared.new), prepared.notes) == (0, 1, ())
    assert source.git("log", "--format=%an", f"main..{BRANCH}").split() == ["Ada", "shop-bot"]
    assert (await author.publish("git reset -q --hard HEAD~; touch b")).merged == 1
    assert "ada" in files(source)


async def test_anothers_rewrite_of_our_commit_is_not_overwritten(author, source):
    await author.publish("touch a")
    source.git("switch", BRANCH)
    source.git("commit", "--amend", "--message=Reworded")
    source.git("switch", "main")
    assert (await author.publish("touch b")).merged == 1


async def test_after_a_squash_only_new_work_is_pushed(author, source):
    await author.publish("echo 1 > one; echo 1 > uno")
    push_as_ada(source, {"uno": "ada\n"})
    squash(author, source)
    await refusal(author, "nothing to push")

    await author.sh("echo 2 >> one; git commit -qam Two; touch three")
    assert "2 files changed" in (await author.publisher.preview()).summary
    prepared = await author.publish()
    assert "only the later work" in prepared.notes[0]
    assert source.git("log", "--format=%s", f"main..{NEXT}") == "Fix it\nTwo"
    assert source.git("rev-parse", f"{NEXT}~2") == source.git("rev-parse", "main")
    assert await author.sh("git status -s; cat uno; git rev-parse @") == f"ada\n{prepared.commit}"

    source.commit({"upstream": "later still"})
    later = await author.publish("touch four")
    assert (later.notes, source.git("rev-parse", f"{NEXT}~")) == ((), prepared.commit)


async def test_new_work_that_conflicts_after_a_squash_is_left_to_the_agent(author, source):
    await author.publish("echo 1 > one")
    head = squash(author, source)
    await author.sh("git reset -q HEAD~")  # as an undo to the answer before the push leaves it
    await refusal(author, "nothing to push")

    source.commit({"one": "upstream\n"})
    await author.sh(f"git reset -q {head}; echo 2 > one; git commit -qam Two")
    rebase = command(await refusal(author, "conflict in `one`"))
    assert rebase.startswith(f"git rebase --onto origin/main {head[:12]}")
    await author.publish(f"git fetch -q; {rebase} -X theirs")
    assert source.git("log", "--format=%s", f"main..{NEXT}") == "Two"
