import asyncio

import pytest

from bot.branches.models.metered import costs
from bot.branches.records import Spent
from tests.bot.branches.vendors import ask, first_branch, name_of
from tests.standins.model import ModelStandin, Say


@pytest.mark.parametrize(("price", "expected"), [(1, None), (0, 0)])
async def test_a_stopped_reply_is_free_only_if_the_model_is(tmp_path, price, expected):
    table = f'[models."{name_of("google")}"]\ninput_price = {price}\noutput_price = {price}\n'
    async with ModelStandin() as server, first_branch(tmp_path, server, "google", table) as branch:
        server.script(Say("Half an ans", asyncio.Event()))
        await ask(branch, "go", react=lambda run, e: e.type == "message_delta" and run.stop())
        assert costs(branch) == (expected,)
        assert (branch.own(Spent).popitem()[1].charge > 0) == bool(price)
