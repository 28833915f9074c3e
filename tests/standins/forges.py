"""The forges that the contract suite and the forges' scenarios run against."""

from tests.standins.github import GitHubStandin

FORGES = {
    "github": GitHubStandin,
}
"""Each is a `ForgeWorld`, and takes a folder of its own."""
