"""Which files configure CI, and which of them a push changes."""

import os
import re

from bot.workspace.publishing.ownership import Standing

_CONFIGURATION = re.compile(
    r"""
    (^|/)(
        \.(github|gitea|forgejo)(/(workflows|actions)(/.*)?)?  # the folders too: each may be a link
      | \.gitlab(/ci([/.-].*)?)? | [^/]*\.gitlab-ci[^/]*\.ya?ml
      | \.(circleci|buildkite|woodpecker|drone|tekton|teamcity|semaphore|cirrus|jenkins|harness
          |azure-pipelines|azuredevops|pipelines|builds|zuul(\.d)?|travis|appveyor|prow|evergreen
          |codefresh|gitlab-ci|vela|cloudbuild)([/.].*)?
      | Jenkinsfile[^/]* | [^/]*\.jenkinsfile | zuul\.d(/.*)? | azure-pipelines([/.-].*)?
      | (action|bitbucket-pipelines|appveyor|buildkite|codemagic|bitrise|zuul|codefresh)\.ya?ml
      | (cloudbuild|buildspec)[^/]*\.(ya?ml|json)
    )\Z
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_IDENTITY = ("-c", "user.name=forkbot", "-c", "user.email=forkbot@localhost")


def is_ci(path: str) -> bool:
    return bool(_CONFIGURATION.search(path))


async def changed_ci(standing: Standing, commit: str) -> list[str]:
    """Those that differ from the remote branch, and not just as merging upstream makes them."""
    outbox, tips = standing.outbox, [standing.tip] if standing.tip else []

    async def differing(old: str) -> set[str]:
        options = ["-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none"]
        listed = os.fsdecode(await outbox.git("diff-tree", *options, old, commit))
        return set(filter(is_ci, listed.split("\0")))

    expected, *others = tips + await standing.forks(commit) or [standing.base_commit]
    for other in others:
        options = ["--write-tree", "--allow-unrelated-histories", expected, other]
        tree, *_ = await outbox.lines("merge-tree", *options, codes=(0, 1))
        parents = ["-p", expected, "-p", other] if other != expected else ["-p", other]
        (expected,) = await outbox.lines(*_IDENTITY, "commit-tree", "-m", "Merge", *parents, tree)
    paths = await differing(expected)
    for tip in tips:
        paths &= await differing(tip)
    return sorted(os.fsencode(path).decode(errors="backslashreplace") for path in paths)
