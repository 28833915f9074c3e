import os

import pytest

from bot.workspace.git.mirror import Mirror
from bot.workspace.manifests import fingerprint

COMMAND = "cd server && make install && python tools/seed.py"
FILES = {
    "server/Makefile": "include rules.mk\ninstall: main.c\n\t$(ROOT)/scripts/fetch.sh\n",
    "server/rules.mk": "",
    "server/main.c": "",
    "scripts/fetch.sh": ". ./deeper.sh; make",
    "scripts/deeper.sh": "",
    "scripts/release.sh": "",
    "tools/seed.py": "",
}
MANIFESTS = """
    uv.lock a/b/c/pyproject.toml requirements/dev.txt api/dev-requirements.txt web/pnpm-lock.yaml
    crates/x/Cargo.toml go.sum Gemfile app/build.gradle.kts src/Shop.csproj .nvmrc .python-version
""".split()  # noqa: SIM905
SCRIPTS = ["server/Makefile", "server/rules.mk", "scripts/deeper.sh", "tools/seed.py"]
OTHERS = ["server/main.c", "scripts/release.sh", "README.md", "src/lock.py", "web/packages.ts"]
STORED = "da7ed91cbb4d8c25b78071a7cd932c9ab39796a1f392ae960f35363f5905582f"


@pytest.mark.parametrize(("paths", "renew"), [(MANIFESTS, True), (SCRIPTS, True), (OTHERS, False)])
async def test_only_what_setup_reads_changes_the_fingerprint(source, tmp_path, paths, renew):
    commits = [source.commit(FILES)]
    commits += [source.commit({path: FILES.get(path, "") + "\n# changed"}) for path in paths]
    mirror = Mirror(tmp_path / "mirrors", source.url)
    await mirror.fetch(None)
    prints = [await fingerprint(mirror, commit, COMMAND) for commit in commits]
    changed = {path: a != b for path, a, b in zip(paths, prints, prints[1:], strict=False)}
    assert changed == dict.fromkeys(paths, renew)


async def test_a_manifest_in_a_folder_whose_name_is_not_utf_8_is_read(source, tmp_path):
    folder = os.fsdecode(b"caf\xe9")
    before = source.commit({f"{folder}/requirements.txt": "-r pins", f"{folder}/pins": "a==1"})
    after = source.commit({f"{folder}/pins": "a==2"})
    mirror = Mirror(tmp_path / "mirrors", source.url)
    await mirror.fetch(None)
    assert await fingerprint(mirror, before, "pip") != await fingerprint(mirror, after, "pip")


async def test_a_fingerprint_is_what_earlier_versions_stored(source, tmp_path):
    commit = source.commit(FILES | {"requirements.txt": "-r pins", "pins": "a==1"})
    mirror = Mirror(tmp_path / "mirrors", source.url)
    await mirror.fetch(None)
    assert await fingerprint(mirror, commit, COMMAND) == STORED
