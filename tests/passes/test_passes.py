"""Runs the cases in the .mlir files below this folder, each of which is named after its pass.

A file starts with type aliases (`!v = tensor<4xf32>`), and each case with `// ----- its name`.

    // AFTER: a,b        passes that run first; at the top of a file, for all its cases
    // PRECISION: name   the default is float32
    // CHECK: text       a later line of the output has this text; {{...}} is a regular expression
    // CHECK-NEXT: text  the next line has it
    // CHECK-NOT: text   no line between the matches around it has it
    // COUNT-2: text     so many lines of the whole output have it
    // UNCHANGED         the pass must not fire
"""

import re
from pathlib import Path

import pytest

from tfnative.compiler.ir.printer import to_text
from tfnative.compiler.targets import TARGETS, Precision
from tfnative.runtime.tools.opt import PASSES, optimise, read_function

TARGET = TARGETS["avx2"]
FILES = sorted(Path(__file__).parent.glob("*/*.mlir"))


def _cases():
    for path in FILES:
        head, *parts = re.split(r"^// ----- (.*)\n", path.read_text(), flags=re.M)
        for name, text in zip(parts[::2], parts[1::2], strict=True):
            for alias, type in re.findall(r"^(!\w+) = (.*)", head, re.M):
                text = re.sub(rf"{alias}\b", type, text)
            first = re.findall(r"// AFTER: (.*)", text + head)[:1]
            yield pytest.param(path.stem, "".join(first), text, id=f"{path.stem}: {name}")


def _pattern(text):
    parts = re.split(r"\{\{(.*?)\}\}", text)
    return "".join(f"(?:{part})" if k % 2 else re.escape(part) for k, part in enumerate(parts))


def unmet(case, output):
    """The first directive of `case` that `output` does not meet, or None."""
    lines, position, forbidden = output.splitlines(), 0, []
    for kind, text in [*re.findall(r"// (CHECK\S*|COUNT-\d+): (.*)", case), ("END", "")]:
        hits = [k for k, line in enumerate(lines) if re.search(_pattern(text), line)]
        if kind.startswith("COUNT"):
            if len(hits) != int(kind[6:]):
                return f"{kind}: {text}"
        elif kind == "CHECK-NOT":
            forbidden += [(k, text) for k in hits]
        else:
            found = len(lines) if kind == "END" else next((k for k in hits if k >= position), None)
            if found is None or (kind not in ("CHECK", "END") and found != position):
                return f"{kind}: {text}"
            if seen := [text for k, text in forbidden if position <= k < found]:
                return f"CHECK-NOT: {seen[0]}"
            position, forbidden = found + 1, []
    return None


@pytest.mark.parametrize(("name", "first", "case"), list(_cases()))
def test_case(name, first, case):
    func = read_function(case)
    optimise(func, first.replace(",", " ").split(), TARGET)
    before = to_text(func)
    precision = Precision(*re.findall(r"// PRECISION: (\w+)", case) or ["float32"])
    optimise(func, [name], TARGET, precision=precision)
    output = to_text(func)
    assert (output == before) == ("// UNCHANGED" in case), output
    assert re.search("// (CHECK|COUNT|UNCHANGED)", case)
    assert (directive := unmet(case, output)) is None, f"{directive}\n{output}"


def test_every_pass_has_cases():
    assert {path.stem for path in FILES} == set(PASSES)


@pytest.mark.parametrize(
    ("directives", "met"),
    [
        ("CHECK: a1|CHECK-NOT: a|CHECK: c{{\\d}}|COUNT-2: a|CHECK-NEXT: a2|CHECK-NOT: b", True),
        ("CHECK: c|CHECK: b", False),
        ("CHECK: a1|CHECK-NEXT: c", False),
        ("CHECK: a1|CHECK-NOT: b|CHECK: c", False),
        ("CHECK: c|CHECK-NOT: a", False),
        ("COUNT-1: a", False),
    ],
)
def test_the_directives(directives, met):
    case = "\n".join(f"// {each}" for each in directives.split("|"))
    assert (unmet(case, "a1\nb\nc3\na2\n") is None) == met
