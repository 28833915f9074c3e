import ast
import io
import sys
from importlib import resources
from importlib.util import resolve_name
from pathlib import PurePosixPath
from typing import get_args
from zipfile import ZipFile

import pytest

from bot.workspace import inside
from bot.workspace.sandbox.backend import Program
from bot.workspace.sandbox.programs import program_files


def shipped(program):
    """Return the path of each module in a program's archive."""
    [archive] = program_files(program).values()
    return [PurePosixPath(name) for name in ZipFile(io.BytesIO(archive)).namelist()]


def source_of(module):
    return resources.files(inside).joinpath(*module.with_suffix(".py").parts[1:])


def imports(module):
    """Yield the modules that a module imports anywhere, even within a function."""
    package = ".".join(module.parent.parts)
    for node in ast.walk(ast.parse(source_of(module).read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = [node.module] if node.module else [alias.name for alias in node.names]
            yield from (resolve_name("." * node.level + name, package) for name in names)


@pytest.mark.parametrize("program", get_args(Program))
def test_a_program_gets_all_that_it_imports_besides_the_standard_library(program):
    modules = shipped(program)
    given = {".".join(m.with_suffix("").parts).removesuffix(".__init__") for m in modules}
    assert f"inside.{program}.main" in given
    wanted = {name for module in modules for name in imports(module)}
    assert {n for n in wanted - given if n.split(".")[0] not in sys.stdlib_module_names} == set()


@pytest.mark.parametrize("program", get_args(Program))
def test_a_program_does_not_get_the_other_programs_code(program):
    assert {str(module.parent) for module in shipped(program)} == {"inside", f"inside/{program}"}
