"""The manual's links and flags, and its Python that needs neither TFF nor Ray."""

import re

import numpy as np
from manual import ROOT, blocks, run_block, run_page
from processes import listening
from wire_values import identity, number_in

import muster as package

PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]


def test_every_block_is_valid_python():
    found = {page.name: blocks(page) for page in PAGES}
    assert found["python.md"]
    for name, texts in found.items():
        for text in texts:
            compile(text, name, "exec")


def test_every_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)


def test_every_flag_is_in_the_manual(muster):
    documented = set(re.findall(r"--[\w-]+", "".join(page.read_text() for page in PAGES)))
    commands = re.findall(r"^  ([a-z]+)  ", muster("--help").stdout, re.MULTILINE)
    assert "worker" in commands
    for command in commands:
        assert set(re.findall(r"^  (--[\w-]+)", muster(command, "--help").stdout, re.MULTILINE)) <= documented


def test_invoking_a_saved_computation(worker, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    run_block("docs/reference/python.md", 1, worker.address)
    assert capsys.readouterr().out.splitlines() == ["({int32}@CLIENTS -> int32@SERVER)", "14"]


def test_writing_computations(capsys):
    run_page("docs/guides/python-computations.md")
    assert capsys.readouterr().out.splitlines() == ["0.75", "[1. 2.]", "2.5"]


def test_calling_a_function_server(pb, tmp_path):
    policy = pb.value.Computation(**identity({"tensor": {"dtype": "DT_FLOAT"}}))
    package.Computation(policy.SerializeToString()).save(tmp_path / "policy")
    with listening("serve", f"policy={tmp_path / 'policy'}") as server:
        assert (
            run_block("docs/reference/python.md", 2, server.address, muster=package, observation=1.5)["action"] == 1.5
        )


def test_a_generated_client(pb, worker):
    stub = pb.service_grpc.ExecutorServiceStub(worker.channel)
    left = run_block("docs/reference/remote.md", 1, **{**vars(pb.service), "stub": stub})
    assert number_in(stub.Compute(pb.service.ComputeRequest(ref=left["ref"])).value) == 10


def test_predicting_from_saved_weights(muster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("x,label\n" + "".join(f"{x},{'high' if x > 100 else 'low'}\n" for x in range(200)))
    run = muster("train", "--data=t.csv", "--label-column=label", "--model=softmax", "--rounds=5", "--save=model.npz")
    assert run.returncode == 0, run.stderr
    labels = run_block("docs/guides/training.md", 3, numpy=np, rows=np.array([[5.0], [195.0]]))["labels"]
    assert labels.tolist() == ["low", "high"]
