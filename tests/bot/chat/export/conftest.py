from tests.bot.branches.project import project  # noqa: F401 - a fixture
