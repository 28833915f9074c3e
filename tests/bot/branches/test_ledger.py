from datetime import timedelta

import pytest

from bot.agent.messages import Usage
from bot.branches.quotas import SpendingLedger, today
from bot.branches.records import Spent
from bot.branches.settings import Limits
from bot.problem import Problem


def spent(cost, payer="alice", days_ago=0):
    day = today() - timedelta(days=days_ago)
    return Spent(run=None, model="a/b", usage=Usage(), cost=cost, payer=payer, day=day)


def test_a_person_has_fifty_dollars_for_each_day():
    ledger = SpendingLedger(
        Limits(), [spent(99, days_ago=1), spent(99, "bob"), spent(49.5), spent(None)]
    )
    ledger.check("alice")
    ledger.add(spent(0.5))
    with pytest.raises(Problem, match=r"budget of \$50.00 for today"):
        ledger.check("alice")
