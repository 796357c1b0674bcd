"""A stored run directory of each format version, which every later version must fully support."""

import json
import shutil

import pytest
from support.projects import ROOT, SHOP, write_files

from studyhall.core.run_directory import FORMAT_VERSION
from studyhall.launch.finished_runs import ask, export, report
from studyhall.launch.pipeline import evaluate, run


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_run_supports_report_ask_export_eval_and_restudy(tiny, project, tmp_path, version):
    directory = shutil.copytree(ROOT / f"tests/stored_runs/format-{version}", tmp_path / "run")
    for file in (directory / "config.yaml", directory / "manifest.json"):
        file.write_text(file.read_text().replace("/models/llama", tiny["llama"]).replace("/corpora/shop", str(project)))
    stored_results = json.loads((directory / "results.json").read_text())
    assert stored_results["verdicts"][0] in report([directory]).read_text()
    assert ask(directory, "Where is `Cart` defined?").answer
    assert (export(directory)[0] / "adapter_model.safetensors").is_file()
    new_results = json.loads(
        (evaluate(project, adapters=[directory], out=tmp_path / "again") / "results.json").read_text()
    )
    assert new_results["arms"]["adapter"]["study_flops"] == stored_results["arms"]["adapter"]["study_flops"]
    updated_corpus = write_files(tmp_path / "shop", SHOP | {"late.py": "def late(a=1): ...\n"})
    assert (run(updated_corpus, earlier=directory, out=tmp_path / "newer", until="train") / "adapter").is_dir()
