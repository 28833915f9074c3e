from adapters.cli.init.sandbox import find_toolchains


def test_nvms_aliases_are_followed_and_a_plain_python_comes_before_a_distribution(
    tmp_path, monkeypatch
):
    files = {
        "nvm/alias/default": "lts/*",
        "nvm/alias/lts/*": "lts/iron",
        "nvm/alias/lts/iron": "v20.1.0",
        "nvm/versions/node/v20.1.0/bin/node": "",
        "nvm/versions/node/v23.0.0/bin/node": "",
        "pyenv/version": "system",
        "pyenv/versions/3.12.1/bin/python3": "",
        "pyenv/versions/miniconda3-24.1/bin/python3": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("NVM_DIR", str(tmp_path / "nvm"))
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "pyenv"))
    found = {each.manager: each.folder.name for each in find_toolchains()}
    assert (found["nvm"], found["pyenv"]) == ("v20.1.0", "3.12.1")
