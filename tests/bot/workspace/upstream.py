"""Source repositories with submodules, pull requests and logins."""

from bot.git_urls import Login
from bot.workspace.local import LocalWorkspaces
from tests.bot.workspace.fixtures import Repository
from tests.standins.git import TOKEN


def library(path):
    repository = Repository.create(path)
    repository.commit({"name": path.name})
    return repository


def link(holder, path, url, commit, name=None):
    for key, value in (("path", path), ("url", url)):
        holder.git("config", "--file=.gitmodules", f"submodule.{name or path}.{key}", value)
    (holder.path / path).mkdir(parents=True)
    holder.git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
    return holder.commit({})


def head(repository):
    return repository.git("rev-parse", "HEAD")


def propose(source, number, files):
    """The head of a pull request, on no branch."""
    commit = source.commit(files)
    source.git("update-ref", f"refs/pull/{number}/head", commit)
    source.git("reset", "--hard", "HEAD~")
    return commit


def logged_in(data_dir, server, token=TOKEN):
    return LocalWorkspaces(data_dir, logins=[Login(server, "x-access-token", token)])
