"""The stand-ins for slow modules behave as the standard library does."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from bot.workspace import inside
from bot.workspace.inside import cheap_json, cheap_sha1
from bot.workspace.inside.cheap import contextmanager, suppress

VALUES = [
    {"b": [1, -2.5, 1 << 70, 1e300, None, True], "a": {"": {}}},
    ['caf\udce9 é 😀 "\\\n\0'],
    (1, 2),
    "",
    float("inf"),
]


@pytest.mark.parametrize("value", VALUES)
@pytest.mark.parametrize("options", [{}, {"sort_keys": True, "separators": (",", ":")}])
def test_json_is_written_and_read_as_the_standard_library_does(value, options):
    text = cheap_json.dumps(value, **options)
    assert text == json.dumps(value, **options)
    for form in (text, f"{text}\n".encode(), f" {text} "):
        assert cheap_json.loads(form) == json.loads(text)


def test_a_value_that_json_cannot_hold_is_refused():
    with pytest.raises(TypeError, match="set"):
        cheap_json.dumps([set()])


@pytest.mark.parametrize("data", [b"", b'{"a" 1}', b'"cut', b"1 2", b"\xff", bytes(8)])
def test_broken_json_raises_a_value_error_in_a_program_that_has_not_imported_json(data):
    code = f"import inside.cheap_json as j\ntry: j.loads({data!r})\nexcept ValueError: print('no')"
    folder = Path(inside.__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-ESBc", code], cwd=folder) == b"no\n"


def test_digests_are_right_before_and_after_openssl_takes_over(monkeypatch):
    monkeypatch.setattr(cheap_sha1, "_hashed_bytes", 0)
    for data in (b"small", bytes(2 << 20), b"small"):
        assert cheap_sha1.sha1(b"head", data) == hashlib.sha1(b"head" + data).digest()
    assert cheap_sha1.blob_id(b"") == "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"


def test_only_the_named_errors_are_suppressed():
    with suppress(KeyError, OSError):
        raise FileNotFoundError
    with pytest.raises(ValueError, match="other"), suppress(OSError):
        raise ValueError("other")


def test_a_generator_ends_after_its_block_and_sees_the_blocks_error():
    steps = []

    @contextmanager
    def handling(kind):
        try:
            yield "value"
            steps.append("finished")
        except kind:
            steps.append("handled")
        finally:
            steps.append("closed")

    with handling(OSError) as value:
        steps.append(value)
    with handling(OSError):
        raise FileNotFoundError
    with pytest.raises(KeyError), handling(kind=OSError):
        raise KeyError
    assert steps == ["value", "finished", "closed", "handled", "closed", "closed"]
