"""The forges that the contract suite and the forges' scenarios run against."""

from tests.standins.gitea import RealGitea
from tests.standins.github import GitHubStandin
from tests.standins.gitlab import GitLabStandin

FORGES = {
    "github": GitHubStandin,
    "gitlab": GitLabStandin,
    "gitea": RealGitea,
}
"""Each is a `ForgeWorld`, and takes a folder of its own."""
