"""The `[github]` table, and how GitHub's addresses look."""

from urllib.parse import urlsplit

from pydantic import Field, field_validator

from bot.forge.settings import ForgeSettings


class GitHubSettings(ForgeSettings):
    """Its `commit_author` and `co_authors` also hold for any remote that has none of its own."""

    TITLE = "GitHub"
    TOKEN_VARIABLE = "GITHUB_TOKEN"
    API_PATH = "/api/v3"
    PAGES = {  # noqa: RUF012
        "job": r"(?:actions/runs/\d+/(?:attempts/\d+/)?job/|runs/|[^?]*\?.*\bcheck_run_id=)ID",
        "run": "actions/runs/ID(?:/attempts/ID)?",
        "issue": "issues/ID",
        "pull": "pull/ID",
    }

    url: str = "https://github.com"
    app_id: int | None = Field(default=None, gt=0)
    """The GitHub App that forkbot works as, in place of a personal token."""

    @field_validator("url")
    @classmethod
    def _is_a_server(cls, url: str) -> str:
        if urlsplit(url).path:
            raise ValueError("must name the server alone, such as https://github.example.com")
        return url

    @property
    def api(self) -> str:
        is_hosted = self.host == "github.com" or self.host.endswith(".ghe.com")
        return f"https://api.{self.host}" if is_hosted and not self.api_url else super().api

    def new_pull_url(self, name: str, branch: str) -> str:
        return f"{self.url}/{name}/pull/new/{branch}"
