import random

from bot.agent.messages import Text
from bot.sessions.entries import BranchSummary, Compaction, Leaf, ModelChange, ThinkingLevelChange
from bot.sessions.replay import replay
from tests.bot.sessions.samples import Bound, answer, prompt, replayed_texts, reread


def add(session, *entries, branch="main"):
    return [session.append(branch, entry) for entry in entries]


def summary(text):
    return f"[The conversation so far]\n{text}"


def test_a_fork_shares_the_past_and_nothing_after_it(session):
    *_, point = add(session, ModelChange(model="a/old"), prompt("1"), answer("one"))
    add(session, ModelChange(model="a/new"), ThinkingLevelChange(level="high"), prompt("2"))
    add(session, Leaf(parent_id=point.id), prompt("other"), branch="fork")
    add(session, answer("two"))
    for log in (session, reread(session)):
        assert replayed_texts(log) == ["1", "one", "2", "two"]
        assert replayed_texts(log, "fork") == ["1", "one", "other"]
        main, fork = map(log.tree.path, log.tree.heads)
        assert (main.last(ModelChange).model, fork.last(ModelChange).model) == ("a/new", "a/old")
        assert main.last(ThinkingLevelChange) and not fork.last(ThinkingLevelChange)


def test_moving_a_leaf_rewinds_the_context_but_not_the_facts(session):
    point, _, end = add(session, prompt("1"), Bound(thread="t").as_entry(), prompt("2"))
    add(session, Leaf(parent_id=point.id))
    assert replayed_texts(session) == ["1"]
    assert session.tree.path("main").latest(Bound) is None
    assert list(session.tree.written_by("main").records(Bound).values()) == [Bound(thread="t")]
    add(session, Leaf(parent_id=end.id))
    assert replayed_texts(reread(session)) == ["1", "2"]


def test_a_compaction_replaces_messages_only_on_its_own_path(session):
    _, point, kept, _ = add(session, prompt("1"), answer("one"), prompt("2"), answer("two"))
    add(session, Compaction(summary="S", first_kept_id=kept.id), prompt("3"))
    add(session, Leaf(parent_id=point.id), branch="fork")
    assert replayed_texts(reread(session)) == [summary("S"), "2", "two", "3"]
    assert replayed_texts(reread(session), "fork") == ["1", "one"]
    add(session, Compaction(summary="All"))
    assert replayed_texts(session) == [summary("All")]


def test_thinking_from_before_a_compaction_is_not_replayed(session):
    _, kept, _ = add(session, prompt("1"), prompt("2"), answer("two"))
    _, later = add(session, Compaction(summary="S", first_kept_id=kept.id), answer("three"))
    *_, before, after = replay(session.tree.path("main")).messages
    assert before.content == (Text(text="two"),)
    assert after == later.message


def test_a_compaction_may_keep_from_any_entry_and_replaces_the_one_before(session):
    _, mark, _, third = add(
        session, prompt("1"), ModelChange(model="a/b"), prompt("2"), prompt("3")
    )
    add(session, Compaction(summary="A", first_kept_id=mark.id))
    assert replayed_texts(session) == [summary("A"), "2", "3"]
    add(session, prompt("4"), Compaction(summary="B", first_kept_id=third.id))
    assert replayed_texts(session) == [summary("B"), "3", "4"]


def test_a_summary_of_another_branch_reaches_the_model(session):
    [first] = add(session, prompt("1"))
    add(session, BranchSummary(summary="Tabs failed.", from_id=first.id))
    assert replayed_texts(session) == ["1", "[From another branch]\nTabs failed."]


def test_a_path_that_grew_entry_by_entry_equals_one_that_is_walked_afresh(session):
    rng, tree = random.Random(1), session.tree
    for number in range(300):
        branch, earlier = rng.choice([*tree.heads]), rng.choice([*tree.entries])
        match rng.randrange(10):
            case 0:
                add(session, Leaf(parent_id=earlier), branch=rng.choice([branch, f"fork{number}"]))
            case _:
                add(session, Bound(thread=str(number)).as_entry(), branch=branch)
        walked = tree.path_to(tree.heads[branch])
        assert list(tree.path(branch)) == walked
        threads = [entry.key for entry in walked if entry.type == "custom"]
        assert [bound.thread for bound in tree.path(branch).records(Bound).values()] == threads
