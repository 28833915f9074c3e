"""The `[gitea]` table, which also serves Forgejo, and how their addresses look."""

from bot.forge.settings import ForgeSettings


class GiteaSettings(ForgeSettings):
    TITLE = "Gitea"
    TOKEN_VARIABLE = "GITEA_TOKEN"
    API_PATH = "/api/v1"
    PAGES = {"run": "actions/runs/ID", "issue": "issues/ID", "pull": "pulls/ID"}  # noqa: RUF012

    def new_pull_url(self, name: str, branch: str) -> str:
        return f"{self.url}/{name}/compare/{branch}"
