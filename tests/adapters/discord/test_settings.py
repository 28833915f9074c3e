import subprocess
import sys

import pytest
from pydantic import ValidationError

from adapters.discord.settings import DiscordSettings
from bot.chat.events import Person
from bot.problem import Problem


def test_listed_users_and_roles_are_admitted_and_ids_may_be_numbers():
    access = DiscordSettings(allow_users=[1], allow_roles=["2"], maintainers=[2]).access()
    user, holder = Person("1", "Ann"), Person("7", "Ben", frozenset({"2"}))
    assert access.admits(user) and not access.is_maintainer(user)
    assert access.admits(holder) and access.is_maintainer(holder)
    assert not access.admits(Person("8", "Eve", frozenset({"3"})))


def test_without_a_list_it_says_what_to_add():
    with pytest.raises(Problem, match=r"\[discord\].*allow_roles.*allow_users"):
        DiscordSettings(maintainers=["1"]).access()


def test_a_name_in_place_of_an_id_is_an_error():
    with pytest.raises(ValidationError, match=r"`developers` is not an id.*Developer Mode"):
        DiscordSettings(allow_roles=["developers"])


def test_reading_the_settings_loads_no_sdk(pytestconfig):
    code = "import sys, adapters.discord.settings; sys.exit('discord' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=pytestconfig.rootpath)
