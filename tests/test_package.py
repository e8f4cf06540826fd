"""The package as users install it: from a wheel and from git, outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import tfnative

ROOT = Path(__file__).parent.parent
LAYERS = ("compiler", "passes", "protos", "runtime")
EXAMPLE = ROOT / "examples/digits/classify.py"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for folder in ("tfnative", *LAYERS):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    return copy


def install_and_run_example(requirement, folder):
    """`-S` skips the .pth file of the editable install; the dependencies come by path."""
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile"]
    run(*pip, "--no-build-isolation", "--target", folder, requirement)
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(folder), *libraries])}
    script = (
        f"import runpy, sys; runpy.run_path({str(EXAMPLE)!r}, run_name='__main__');"
        "print(sys.modules['tfnative.runtime'].__file__, 'tensorflow' in sys.modules)"
    )
    output = run(sys.executable, "-S", "-c", script, cwd=folder.parent, env=environment)
    assert output.endswith(f"{folder}/tfnative/runtime/__init__.py False\n")
    right, total = map(int, output.splitlines()[-2].split()[0:3:2])
    assert right > 0.97 * total


@pytest.mark.slow
def test_wheel_holds_every_source_file_and_runs_the_example(source, tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source)
    [wheel] = tmp_path.glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    expected = {f"tfnative/{path.name}" for path in (source / "tfnative").iterdir()}
    for layer in LAYERS:
        files = (path for path in (source / layer).rglob("*") if path.is_file())
        expected |= {f"tfnative/{path.relative_to(source)}" for path in files}
    assert packed == expected
    install_and_run_example(wheel, tmp_path / "site")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.slow
def test_git_install_runs_the_example(source, tmp_path):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in ["init"], ["add", "-A", "--", ":!build"], ["commit", "-m", "source"]:
        run(*git, *arguments, cwd=source)
    install_and_run_example(f"git+{source.as_uri()}", tmp_path / "site")


def test_public_names_resolve_lazily():
    assert all(getattr(tfnative, name) is not None for name in tfnative.__all__)
    heavy = "{'numpy', 'llvmlite', 'networkx', 'google.protobuf'}"
    script = f"import sys, tfnative; tfnative.errors.OpError; print({heavy} & set(sys.modules))"
    assert run(sys.executable, "-c", script) == "set()\n"
