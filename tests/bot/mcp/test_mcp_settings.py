"""The `[mcp.NAME]` tables."""

import subprocess
import sys

import pytest

from adapters.cli.settings import load
from bot.mcp.settings import McpServerSettings
from bot.problem import Problem


@pytest.mark.parametrize(
    ("command", "secret"),
    [
        ("server postgresql://app:s3cret-pw-77@db/app", "s3cret-pw-77"),
        ("server --access-token=tok_5e1b90aa71", "tok_5e1b90aa71"),
        ("server --api-key key_5e1b90aa71 --headless", "key_5e1b90aa71"),
        ("env SERVICE_TOKEN=tok_5e1b90aa71 server", "tok_5e1b90aa71"),
        ("server --no-auth --headless --repository /workspace", None),
        ("env SITE=https://example.com npx -y @example/server@1.2", None),
    ],
)
def test_only_a_command_with_no_secret_runs_beside_the_agent(command, secret):
    server = McpServerSettings(command=tuple(command.split()))
    assert (secret in server.secrets) if secret else (server.secrets == [])
    assert server.runs_in_workspace == (secret is None)


@pytest.mark.parametrize(
    ("table", "mistake"),
    [
        ("", "needs either `url` or `command`"),
        ('command = ["x"]\ntoken_env = "A_KEY"', "`token_env` goes with `url`"),
        ('url = "https://example.com"\nenv = ["A_KEY"]', "use `token_env`"),
        ('command = ["x"]\nallow_hosts = ["example.com"]', "is for a command with `env`"),
        ('command = ["x"]\nrepos = ["blog"]', "`blog`, which is no repository"),
        ('url = "https://example.com"\ntoken_env = "A_KEY"', "with no approval"),
    ],
)
def test_a_mistake_is_named(tmp_path, table, mistake):
    file = tmp_path / "forkbot.toml"
    file.write_text(f'[repos.shop]\nurl = "shop"\nenv = ["A_KEY"]\n[mcp.one]\n{table}')
    (tmp_path / ".env").write_text("A_KEY=some-long-value")
    with pytest.raises(Problem, match=mistake):
        load(file)


def test_the_sdk_is_not_imported_before_a_server_is_used():
    code = "import sys, adapters.cli.serve, bot.mcp.servers; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "bot.mcp.servers" in modules and not {"mcp", "mcp_types", "httpx2"} & {*modules}
