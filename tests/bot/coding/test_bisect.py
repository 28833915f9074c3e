"""The search of `!bisect`, on histories of which every outcome is known."""

from hypothesis import given
from hypothesis import strategies as st

from bot.coding.bisect import MOST_CANDIDATES, Attempt, Candidate, conclude, next_to_run

KNOWN_WITHOUT_A_RUN = ("not_saved", "too_big")
OF_A_RUN = ("passed", "failed", "timed_out", "not_run")
OUTCOMES = st.sampled_from((*OF_A_RUN, *KNOWN_WITHOUT_A_RUN))


def search(history, second_runs=None):
    """Return the finding on a history with one answer for each outcome, and where it ran."""
    candidates = [
        Candidate((number,), [Attempt(outcome)] if outcome in KNOWN_WITHOUT_A_RUN else [])
        for number, outcome in enumerate(history)
    ]
    runs = []
    while (at := next_to_run(candidates)) is not None:
        assert history[at] not in KNOWN_WITHOUT_A_RUN and runs.count(at) < 2
        outcomes = second_runs if second_runs and at in runs else history
        candidates[at].attempts.append(Attempt(outcomes[at]))
        runs.append(at)
    return conclude(candidates), runs


def stretches(not_yet, working, broken):
    return ["failed"] * not_yet + ["passed"] * working + ["failed"] * broken


@given(st.integers(1, 250), st.integers(1, 250))
def test_one_break_is_found_in_runs_that_grow_with_the_logarithm_of_its_age(working, broken):
    finding, runs = search(stretches(0, working, broken))
    assert (finding.kind, finding.suspects) == ("breaks", (working,))
    assert finding.last_pass.answers == (working - 1,) and not finding.is_cut_short
    assert runs[-2:] == [working, working - 1]
    assert len(runs) <= 2 * broken.bit_length() + 3


def test_a_failing_start_hides_no_break_in_any_history_within_the_limit():
    for size in range(3, MOST_CANDIDATES + 1):
        for not_yet in range(1, size - 1):
            for first_broken in range(not_yet + 1, size):
                history = stretches(not_yet, first_broken - not_yet, size - first_broken)
                assert search(history)[0].suspects == (first_broken,)


@given(st.integers(1, 100), st.integers(1, 100), st.integers(0, 100))
def test_a_failing_start_hides_no_break_if_it_worked_for_as_long_as_it_has_been_broken(
    not_yet, broken, longer
):
    working = broken + longer
    assert search(stretches(not_yet, working, broken))[0].suspects == (not_yet + working,)


@given(st.integers(1, 100))
def test_a_command_that_never_passes_is_tried_everywhere_or_up_to_the_limit(size):
    finding, runs = search(["failed"] * size)
    assert finding.kind == "fails" and 0 in runs
    assert len(runs) == len(set(runs)) == min(size, MOST_CANDIDATES)
    assert finding.is_cut_short == (size > MOST_CANDIDATES)


@given(st.lists(OUTCOMES), st.sampled_from([("passed", "passes"), ("timed_out", "timed_out")]))
def test_a_command_that_does_not_fail_now_is_run_once(earlier, now):
    outcome, kind = now
    finding, runs = search([*earlier, outcome])
    assert (finding.kind, runs) == (kind, [len(earlier)])


@given(st.lists(st.tuples(OUTCOMES, st.sampled_from(OF_A_RUN)), min_size=1, max_size=60))
def test_whatever_happens_the_search_ends_and_claims_only_what_it_saw(pairs):
    history, second_runs = zip(*pairs, strict=True)
    finding, runs = search(history, second_runs)
    assert len(set(runs)) <= MOST_CANDIDATES and len(runs) <= MOST_CANDIDATES + 2
    [at], seen = finding.at.answers, {history[each] for each in runs}
    repeated = [each for each in set(runs) if runs.count(each) == 2]
    flaky = [each for each in repeated if {*pairs[each]} == {"passed", "failed"}]
    assert flaky == ([at] if finding.kind == "flaky" else [])
    if finding.kind == "breaks":
        [passing] = finding.last_pass.answers
        assert (history[passing], history[at]) == ("passed", "failed")
        assert sorted(repeated) == [passing, at]
        assert finding.suspects == tuple(range(passing + 1, at + 1))
        assert not [each for each in runs if each > passing and history[each] == "passed"]
        assert finding.is_cut_short or not {"passed", "failed"} & {*history[passing + 1 : at]}
    elif finding.kind in ("passes", "timed_out"):
        assert at in runs and history[at] == finding.kind.replace("passes", "passed")
        assert {*history[at + 1 :]} <= {"not_run", *KNOWN_WITHOUT_A_RUN}
    elif finding.kind == "fails":
        assert history[at] == "failed" and "passed" not in seen
        assert finding.is_cut_short or "passed" not in history
    elif finding.kind == "untested":
        assert seen <= {"not_run"}


def test_of_answers_with_the_same_files_the_first_is_to_blame():
    candidates = [
        Candidate((0, 1), [Attempt("passed", hosts=("stats.example",))] * 2),
        Candidate((4, 5), [Attempt("failed", hosts=("stats.example", "db.example"))] * 2),
    ]
    assert next_to_run(candidates) is None
    finding = conclude(candidates)
    assert (finding.suspects, finding.hosts) == ((4,), ("db.example",))
