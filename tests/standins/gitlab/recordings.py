"""Real answers of GitLab.com, as the tests of packit's ogr (MIT) recorded them.

`make gitlab-recordings` fetches ogr's source. It is not ours to keep in the repository.
"""

import os
import re
import tarfile
from functools import cache
from pathlib import Path

import yaml

from .api import PREFIX, Exchange

PATH = Path(os.environ.get("FORKBOT_GITLAB_RECORDINGS", ""))
AT_HAND = PATH.is_file()


@cache
def recorded():
    """Return each recorded exchange. Its route is the path that was asked for, below the API."""
    exchanges = []
    with tarfile.open(PATH) as archive:
        for member in archive:
            if re.search(r"/gitlab/test_data/.*\.yaml$", member.name):
                loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
                exchanges += _exchanges(yaml.load(archive.extractfile(member), loader), [])
    return exchanges


def bodies(method, route, status):
    """Return what GitLab answered on a route such as `/projects/{project}`."""
    pattern = re.sub(r"\{\w+\}", "[^/]+", route)
    return [
        each.body
        for each in recorded()
        if (each.method, each.status) == (method, status) and re.fullmatch(pattern, each.route)
    ]


def fields(value, place="$"):
    """Return each place in a JSON value, with the type that it holds. A null has no type."""
    found = {(place, None), (place, None if value is None else type(value).__name__)}
    if isinstance(value, dict):
        return found.union(*(fields(item, f"{place}.{key}") for key, item in value.items()))
    if isinstance(value, list):
        return found.union(*(fields(item, f"{place}[]") for item in value))
    return found


def _exchanges(node, keys):
    if isinstance(node, list):
        for item in node:
            yield from _exchanges(item, keys)
    elif isinstance(node, dict) and "output" not in node:
        for key, item in node.items():
            yield from _exchanges(item, [*keys, key])
    elif isinstance(node, dict) and "status_code" in (answer := node["output"]):
        path = keys[-1].partition(PREFIX)[2].partition("?")[0]
        yield Exchange(keys[-2], path, answer["status_code"], answer["_content"])
