"""A thread that publishes its work, and remembers what it pushed, as the layers above do."""

import pytest

from bot.workspace.api import Authorship, Destination, PushRequest
from tests.bot.workspace.fixtures import Repository, refreshing, sh

BRANCH = "forkbot/fix"
SECRET = "sk-0123456789abcdef"


class Author:
    def __init__(self, workspaces, workspace, url, push_url=None, base=None):
        self.workspaces, self.workspace = workspaces, workspace
        self.destination = Destination(url, push_url, BRANCH, base)
        self.ours = set()
        self.authorship = Authorship("shop-bot <bot@example.com>", ("Requested-by: Alice",))

    @property
    def publisher(self):
        """A new one each time, as after a restart."""
        request = PushRequest(self.destination, frozenset(self.ours), (SECRET,))
        return self.workspace.publisher(request)

    async def sh(self, script):
        return await sh(self.workspace, script)

    async def publish(self, script="true"):
        await self.sh(script)
        prepared = await self.publisher.prepare("Fix it", self.authorship)
        await self.publisher.push(prepared.commit)
        self.ours.update(prepared.new)
        return prepared


@pytest.fixture
async def author(workspaces, open_branch, source):
    workspace = await open_branch("trunk", attend=refreshing(workspaces, source.url))
    return Author(workspaces, workspace, source.url)


def bare_copy(source, path, *options):
    source.git("clone", "--bare", *options, source.path.as_uri(), str(path))
    return Repository(path)


def push_as_ada(source, files, remote=None):
    """Add a commit to the thread's branch."""
    url = (remote or source).url
    source.git("fetch", url, BRANCH)
    source.git("switch", "--detach", "FETCH_HEAD")
    commit = source.commit(files)
    source.git("push", url, f"HEAD:{BRANCH}")
    source.git("switch", "main")
    return commit


def files(remote):
    return remote.git("ls-tree", "-r", "--name-only", BRANCH).split()
