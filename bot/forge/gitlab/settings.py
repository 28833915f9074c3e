"""The `[gitlab]` table, and how GitLab's addresses look."""

from urllib.parse import urlencode

from bot.forge.settings import ForgeSettings


class GitLabSettings(ForgeSettings):
    TITLE = "GitLab"
    TOKEN_VARIABLE = "GITLAB_TOKEN"
    API_PATH = "/api/v4"
    NESTS_GROUPS = True
    SHARES_NUMBERS = False
    PULL_REFS = "refs/merge-requests"
    PAGES = {  # noqa: RUF012
        "job": "-/jobs/ID",
        "run": "-/pipelines/ID",
        "issue": "(?:-/)?(?:issues|work_items)/ID",
        "pull": "(?:-/)?merge_requests/ID",
    }

    url: str = "https://gitlab.com"

    def new_pull_url(self, name: str, branch: str) -> str:
        query = urlencode({"merge_request[source_branch]": branch})
        return f"{self.url}/{name}/-/merge_requests/new?{query}"
