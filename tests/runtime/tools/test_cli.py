"""The commands inspect, run, ir, opt and profile."""

import io
import json
import os
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tfnative as tn
from helpers.plain_graphs import Nodes
from tfnative import cli
from tfnative.protos.schema import GraphDef

X, WEIGHTS = np.float32([[1, -2, 3]]), np.arange(6, dtype=np.float32).reshape(3, 2)
Y = np.maximum(X @ WEIGHTS, 0)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g = Nodes()
    x = g.placeholder("x", shape=[None, 3])
    g.op("Relu", g.op("MatMul", x, g.constant(WEIGHTS), name="product"), name="y")
    Path("m.pb").write_bytes(g.graph_def.SerializeToString())
    g.op("Frobnicate", g.placeholder("unranked"), name="odd")
    Path("odd.pb").write_bytes(g.graph_def.SerializeToString())
    Path("junk").write_bytes(b"\xff\x00junk" * 9)
    Path("cut.npz").write_bytes(b"PK\x03\x04cut")
    Path("op.mlir").write_text('"prim.exp"() : () -> ()')
    Path("open.mlir").write_text('"tfn.func"() ({ }) : () -> ()')
    Path("pointer.npy").write_text("version https://git-lfs.github.com/spec/v1")
    Path("saved").mkdir()
    Path("saved/saved_model.pb").touch()
    Path("saved/fingerprint.pb").write_bytes(b"\x08\x01\x10\x02\x3a\x011")
    with zipfile.ZipFile("notes.zip", "w") as archive:
        archive.writestr("notes.txt", "no array")
    np.save("x.npy", X)
    np.savez("two.npz", a=X, b=X)


@pytest.fixture
def output(capsys):
    def run(line):
        status = cli.main(line.split())
        out, err = capsys.readouterr()
        assert (status, err) == (0, "")
        return out

    return run


def test_inspect(output):
    text = output("inspect odd.pb")
    assert all(word in text for word in ["x", "float32", "MatMul", "Frobnicate", "odd"])
    assert "Frobnicate" in json.dumps(json.loads(output("inspect odd.pb --json"))["unsupported"])


def test_run(output):
    assert output("run m.pb --feed x=[[1,-2,3]]") == f"y: float32[1, 2]\n{Y}\n"
    output("run m.pb --feed x=x.npy --fetch y --fetch product:0 -o new/out.npz")
    with np.load("new/out.npz") as found:
        assert {k: v.tolist() for k, v in found.items()} == {
            "y": Y.tolist(),
            "product:0": Y.tolist(),
        }
    output("run odd.pb --feed x=x.npy --fetch y --threads 1 -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), Y, strict=True)


def test_inspect_tells_which_unsupported_ops_matter(output):
    g = Nodes()
    g.op("Neg", x := g.placeholder("x", shape=[]), name="y")
    g.op("NoOp", "^" + g.op("Frobnicate", x), name="aside")
    Path("aside.pb").write_bytes(g.graph_def.SerializeToString())
    assert "do not need:\n  Frobnicate\n" in output("inspect aside.pb")
    assert json.loads(output("inspect aside.pb --json"))["unsupported_and_needed"] == {}
    found = json.loads(output("inspect odd.pb --json"))
    assert found["unsupported_and_needed"] == {"Frobnicate": "odd"}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[[ 1. -2.  3.]\n [ 4.  5. -6.]]", [[1, -2, 3], [4, 5, -6]]),
        ("1 2e1 3", [1, 20, 3]),
        (" [NaN, -Infinity, True,]\r\n", [np.nan, -np.inf, 1]),
        ("~/x.npy", X),
        ("big.npy", X.T @ X[:, :2]),
    ],
)
def test_feeds_as_people_write_them(text, value, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    np.save("big.npy", np.asfortranarray(X.T @ X[:, :2], ">f8"))
    ends = ["--feed", f"unranked={text}", "--fetch", "unranked"]
    assert cli.main(["run", "odd.pb", *ends, "-o", "out.npy"]) == 0
    np.testing.assert_array_equal(np.load("out.npy"), np.float32(value), strict=True)


@pytest.mark.parametrize("feed", ["1,3", "random:1,3", "1x3", "x.npy", "(1,3)"])
def test_every_command_that_wants_a_shape_takes_the_same_feeds(output, feed):
    assert "tensor<1x3xf32>" in output(f"ir m.pb --feed x={feed}")
    assert "contract 1x1x3x2" in output(f"profile m.pb --feed x={feed} --seconds 0")


def test_output_goes_through_a_link_or_a_pipe(output):
    Path("link.npy").symlink_to("real.npy")
    os.mkfifo("pipe.npy")
    with open(os.open("pipe.npy", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        for name in "link.npy", "pipe.npy":
            output(f"run m.pb --feed x=x.npy -o {name}")
        assert pipe.read() == Path("real.npy").read_bytes()
    assert Path("link.npy").is_symlink() and Path("pipe.npy").is_fifo()


def test_json_from_ir_opt_and_compile(output):
    found = json.loads(output("ir m.pb --after lower-tf --json"))
    assert found["text"] == output("ir m.pb --after lower-tf")
    assert [x["name"] for x in found["stages"]] == ["import", "expand-gradients", "lower-tf"]
    assert found["stages"][0]["ops"] == 4
    Path("m.mlir").write_text(found["text"], encoding="utf-16")
    found = json.loads(output("opt m.mlir --passes dce,cse --json"))
    assert found["text"] == output("opt m.mlir --passes dce,cse")
    assert [x["name"] for x in found["passes"]] == ["dce", "cse"]
    passes = json.loads(output("opt --list-passes --json"))["passes"]
    assert [x["name"] for x in passes] == output("opt --list-passes").split()
    assert all(x["summary"].endswith(".") for x in passes)
    assert json.loads(output("compile m.pb --emit llvm --json")) == {
        "files": ["model.ll", "model.h"]
    }
    files = json.loads(output("ir m.pb --dump-dir d --json"))["files"]
    assert files == sorted(map(str, Path("d").iterdir()))


@pytest.mark.parametrize("command", ["inspect", "run", "check", "profile", "ir", "opt", "compile"])
def test_help_has_an_example_that_parses(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        cli.main([command, "--help"])
    example = re.search(r"example:\n  tfnative (.*)", capsys.readouterr().out)[1]
    assert cli._parser().parse_args([*shlex.split(example), "--json"]).command == command


def test_ir(output):
    assert '"tf.MatMul"' in output("ir m.pb --after import")
    assert "tensor<5x2xf32>" in output("ir m.pb --feed x=5,3")
    assert "tensor<?x2xf32" in output("ir m.pb --feed x=?,3")
    names = [Path(line).name for line in output("ir m.pb --dump-dir dumps").splitlines()]
    assert names == sorted(path.name for path in Path("dumps").iterdir())
    assert names[0] == "00-import.mlir"
    assert [Path(name).suffix for name in names[-3:]] == [".mlir", ".ll", ".s"]


def test_opt_takes_each_dump_to_the_next(output):
    paths = output("ir m.pb --feed x=?,3 --constants --dump-dir dumps").splitlines()[:-2]
    names = [Path(path).stem.partition("-")[2] for path in paths]
    assert output("opt --list-passes").split() == list(dict.fromkeys(names[1:]))
    start = names.index("lower-tf")
    for before, name, after in zip(
        paths[start:], names[start + 1 :], paths[start + 1 :], strict=False
    ):
        assert output(f"opt {before} --passes {name}") == Path(after).read_text(), name
    whole = output(f"opt {paths[start]} --passes {','.join(names[start + 1 :])}")
    assert whole == output(f"opt {paths[-1]}")


def test_opt_reads_a_pipe_and_times_its_passes(output, monkeypatch, capsys):
    text = output("ir m.pb --after lower-tf")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert cli.main(["opt", "-", "--passes", "cse,dce", "--timing"]) == 0
    out, err = capsys.readouterr()
    assert '"prim.contract"' in out
    assert [line.split()[1:] for line in err.splitlines()] == [["ms", "cse"], ["ms", "dce"]]


def test_opt_explains_ir_of_the_wrong_stage(output, capsys):
    Path("tf.mlir").write_text(output("ir m.pb --after import"))
    Path("prim.mlir").write_text(output("ir m.pb --after lower-tf"))
    assert cli.main(["opt", "tf.mlir", "--passes", "lower-tf"]) == 1
    assert "needs the shape of argument 0" in capsys.readouterr().err
    assert cli.main(["opt", "prim.mlir", "--passes", "fuse"]) == 1
    assert "the pass fuse takes primitives whose contractions are packed" in capsys.readouterr().err


def test_profile(output):
    found = json.loads(output("profile m.pb --feed x=4,3 --seconds 0 --json --trace trace.json"))
    assert "product" in json.dumps(found["steps"])
    assert json.loads(Path("trace.json").read_text())


def test_profile_counts_a_segment_sum_by_its_inputs(output):
    g = Nodes()
    x, ids = g.placeholder("x", shape=[None, 8]), g.placeholder("i", np.int32, [None])
    g.op("SegmentSum", x, ids, Tindices=np.int32)
    Path("sum.pb").write_bytes(g.graph_def.SerializeToString())
    np.save("i.npy", np.arange(2000, dtype=np.int32) // 2)
    found = json.loads(output("profile sum.pb --feed x=2000,8 --feed i=i.npy --seconds 0 --json"))
    assert sum(x["gflops"] * x["ms"] * 1e6 for x in found["steps"]) == pytest.approx(2000 * 8)


def test_profile_ends_with_a_command_that_shows_the_slowest_step(output):
    table = output("profile m.pb --feed x=[[1,2,3],[4,5,6]] --seconds 0")
    text = output(table.splitlines()[-1].removeprefix("  tfnative "))
    assert re.search(r"prim.packed_contract.*tensor<2x3xf32>", text) and "tfn.func" not in text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect missing.pb", "missing.pb"),
        ("inspect junk", "junk"),
        ("inspect .", "saved_model.pb"),
        ("inspect m.pb --signature nope", "no signature 'nope'"),
        ("run m.pb", "'x:0'"),
        ("run m.pb --feed x", "NAME=VALUE"),
        ("run m.pb --feed x=missing.npy", "neither a file nor a value"),
        ("run m.pb --feed x=junk", "cannot read junk"),
        ("run m.pb --feed x=cut.npz", "cannot read cut.npz"),
        ("run m.pb --feed x=.", "cannot read ."),
        ("run m.pb --feed x=two.npz", "no array named 'x'"),
        ("run m.pb --feed x=x.npy --feed x:0=x.npy", "fed twice"),
        ("run m.pb --feed input=x.npy", "inputs: 'x'"),
        ("run m.pb --feed x=[[1,...,3]]", "neither a file nor a value"),
        ("ir m.pb --node prodcut", "did you mean 'product'"),
        ("run m.pb --feed x=[1,2]", "has the shape [2]"),
        ("run m.pb --feed x=[['1',2,3]]", "is text"),
        ("run m.pb --feed x=pointer.npy", "git lfs pull"),
        ("ir m.pb --feed x=notes.zip", "cannot read notes.zip"),
        ("inspect saved/fingerprint.pb", "give the folder"),
        ("run m.pb --feed x={1:2}", "is dict"),
        ("run m.pb --feed x=x.npy --fetch prodcut", "product"),
        ("run m.pb --feed x=x.npy --threads 0", "positive integer"),
        ("run m.pb --feed x=x.npy --restore nowhere", "nowhere"),
        ("run m.pb --feed x=x.npy -o junk/out.npz", "cannot write"),
        ("run m.pb --feed x=x.npy -o .", "cannot write"),
        ("run m.pb --feed x=x.npy --fetch x --fetch y -o y.npy", "cannot hold 2 results"),
        ("run odd.pb --feed unranked=1 --fetch odd", "Frobnicate"),
        ("ir m.pb --after nope", "the stages are import"),
        ("ir m.pb --feed x=1,4", "has the shape"),
        ("ir m.pb --feed x=1.5", "not a shape"),
        ("ir m.pb --feed x=99999999999999999999999,3", "too large"),
        ("ir m.pb --dump-dir junk", "cannot write"),
        ("ir odd.pb --fetch unranked", "give its shape"),
        ("ir odd.pb --fetch unranked --feed unranked=" + "1," * 70, "rank"),
        ("profile m.pb --feed x=9999999999999,3", "out of memory"),
        ("profile m.pb --feed x=99999999999999999999999,3", "too large"),
        ("profile odd.pb --fetch unranked --feed unranked=" + "1," * 70, "rank"),
        ("opt missing.mlir", "cannot read missing.mlir"),
        ("opt .", "cannot read ."),
        ("opt junk", "junk:1:1: expected a string"),
        ("opt op.mlir", 'expected a "tfn.func"'),
        ("opt open.mlir", "open.mlir: invalid tfn.func"),
    ],
)
def test_bad_input_gets_a_message_and_no_traceback(capsys, line, message):
    assert cli.main(line.split()) == 1
    out, err = capsys.readouterr()
    assert out == "" and err.startswith("tfnative: ") and message in err
    assert "InternalError" not in err


@pytest.mark.parametrize(
    "line", ["", "nope", "run", "opt", "ir m.pb --after a --dump-dir b", "ir m.pb --node y --dot"]
)
def test_wrong_usage_exits_with_2(capsys, line):
    with pytest.raises(SystemExit, match="2"):
        cli.main(line.split())
    assert capsys.readouterr().err.startswith("usage: tfnative")


def test_a_text_graph_whose_lines_end_in_carriage_returns(output):
    text = (Path(__file__).parents[3] / "docs/tiny.pbtxt").read_text()
    Path("old.txt").write_text(text, newline="\r")
    assert "[[0. 2. 5.]]" in output("run old.txt --feed x=[[1,2]]")


def test_accents_in_a_locale_that_has_none():
    g = tn.Graph()
    g.ops.neg(g.variable(2.0, name="w"), name="y")
    with tn.Session(g) as session:
        session.run_init()
        session.save("saves/modèle")
        session.save("saves/other")
    Path("saves/checkpoint").write_text('model_checkpoint_path: "modèle"', encoding="utf-8")
    graph_def = GraphDef.FromString(g.to_graph_def())
    next(node for node in graph_def.node if node.name == "y").name = "é"
    Path("w.pb").write_bytes(graph_def.SerializeToString())
    environment = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "tfnative", "run", "w.pb", "--restore", "saves"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("", "\\xe9: float32[]\n-2.0\n")


def test_the_real_process_is_quiet_when_its_reader_leaves():
    command = [sys.executable, "-m", "tfnative", "inspect", "m.pb"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
