"""No credential in a URL of a recipe or a command reaches a file, a directory name, a message or W&B."""

import json
import secrets
import subprocess

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support.projects import SHOP, build_small_overrides, write_files

from studyhall.core.console import log_info
from studyhall.core.errors import StudyError
from studyhall.core.hashing import compute_hash
from studyhall.core.urls import strip_url_credentials
from studyhall.corpus.documents import load_corpus
from studyhall.corpus.git import split_url
from studyhall.launch.pipeline import run
from studyhall.launch.sweeps import read_grid
from studyhall.models.pretrained import PretrainedModelRef
from studyhall.recipes.errors import RecipeError
from studyhall.recipes.loader import load_recipe

TOKEN = f"t{secrets.token_hex(10)}"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://ci:TOKEN@git.example/a.git@v1", "https://git.example/a.git@v1"),
        ("https://TOKEN@git.example:8443/a.git", "https://git.example:8443/a.git"),
        ("https://me@corp.example:p@TOKEN@git.example/a", "https://git.example/a"),
        ("https://ci:a/TOKEN@git.example/a", "https://git.example/a"),
        ("https:/ci:TOKEN@git.example/a", "https:/git.example/a"),
        ("ssh://git:TOKEN@git.example/a.git", "ssh://git@git.example/a.git"),
        ("s3://id:TOKEN@bucket/rows.jsonl", "s3://bucket/rows.jsonl"),
        ("ci:TOKEN@git.example:team/a.git", "git.example:team/a.git"),
        ("https://git.example/a.git?private_token=TOKEN@0123abc", "https://git.example/a.git@0123abc"),
        ("https://blob.example/e.csv?t=TOKEN&sig=x&version=2", "https://blob.example/e.csv?version=2"),
        ("See 'https://a.example/x#access_token=TOKEN'.", "See 'https://a.example/x'."),
    ],
)
def test_credentials_are_stripped(url, expected):
    assert strip_url_credentials(url.replace("TOKEN", TOKEN)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "git@git.example:team/a.git@main",
        "https://git.example:8443/a.git@v1",
        "http://[::1]:8000/a.git@v1",
        "file:///srv/a.git@v1",
        "Qwen/Qwen3.5-9B@main",
        "hf://datasets/team/rows@main/train.parquet",
        "https://a.example/v1?api-version=2024-02-15-preview",
        "https://a.example/guide#installing-from-source",
    ],
)
def test_text_without_credentials_is_unchanged(text):
    assert strip_url_credentials(text) == text


@given(st.text("abZ09:@/?#&=%!$+", max_size=12))
def test_no_punctuation_in_a_password_exposes_it(punctuation):
    url, public_url, revision = split_url(f"https://ci:x{punctuation}{TOKEN}@git.example/a.git@v1")
    assert TOKEN in url
    assert (public_url, revision) == ("https://git.example/a.git", "v1")


@pytest.mark.parametrize("key", ["model", "eval.exam", "eval.placebo", "datasets.tulu3", "teacher.extra_body.proxy"])
def test_dumps_and_cache_keys_omit_credentials(key):
    recipes = [
        load_recipe("facts-laptop", ["teacher.model=m", f"{key}=https://{user_info}a.example/x"])
        for user_info in (f"ci:{TOKEN}@", "")
    ]
    assert TOKEN in repr(recipes[0])
    assert recipes[0].model_dump() == recipes[1].model_dump()
    assert compute_hash(recipes[0]) == compute_hash(recipes[1])


def test_messages_and_sweep_cell_names_omit_credentials(capsys):
    url = f"https://ci:{TOKEN},1@a.example/x"
    with pytest.raises(RecipeError) as error:
        load_recipe("facts-laptop", [url])
    log_info(f"Reading {url}")
    _, cells = read_grid([f"eval.placebo={url},{url}2"])
    assert [cell.overrides for cell in cells] == [[f"eval.placebo={url}"], [f"eval.placebo={url}2"]]
    assert TOKEN not in f"{error.value} {StudyError(url)} {capsys.readouterr().err} {[cell.name for cell in cells]}"


def test_a_url_given_as_the_model_or_the_name_exposes_no_credential(server):
    url = server.url.replace("://", f"://ci:{TOKEN}@")
    with pytest.raises(StudyError, match="The model") as error:
        PretrainedModelRef.resolve_name(url)
    assert TOKEN not in str(error.value)
    assert load_recipe("facts-laptop", [f"name={url}"]).name == server.url


@pytest.fixture
def private_remote(tmp_path, monkeypatch):
    """Return a URL prefix that git maps to local repositories only while it has the credential."""
    for name, files in (("shop", SHOP), ("other", {"other.py": "def load_rows(limit=3): ...\n"})):
        repository = write_files(tmp_path / f"remote/{name}.git", files)
        for command in ("init -q", "add .", "-c user.name=a -c user.email=a@example.com commit -qm first"):
            subprocess.run(["git", *command.split()], cwd=repository, check=True)
    prefix = f"https://ci:{TOKEN}@git.example/"
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.file://{tmp_path}/remote/.insteadOf")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", prefix)
    monkeypatch.setenv("STUDYHALL_CACHE", str(tmp_path / "cache"))
    return prefix


def test_a_run_on_private_remotes_stores_no_credential_and_reopens_without_it(tiny, private_remote, tmp_path, capsys):
    overrides = build_small_overrides(
        tiny["llama"], f"eval.placebo={private_remote}other.git", "eval.arms=[base,placebo,adapter]"
    )
    output_directory = run(
        f"{private_remote}shop.git", overrides, recipe="facts-laptop", out=tmp_path / "run", until="datagen"
    )
    for path in tmp_path.rglob("*"):
        assert TOKEN not in path.name
        assert path.is_dir() or TOKEN.encode() not in path.read_bytes(), path
    assert TOKEN not in capsys.readouterr().err

    config = output_directory / "config.yaml"
    assert list(load_corpus(yaml.safe_load(config.read_text())["eval"]["placebo"]).documents) == ["other.py"]
    origin = json.loads((output_directory / "manifest.json").read_text())["corpus"]["origin"]
    stages = set((output_directory / "stages").iterdir())
    run(origin, recipe=config, out=output_directory, until="datagen")
    assert set((output_directory / "stages").iterdir()) == stages


def test_a_failed_fetch_reports_no_credential(private_remote):
    with pytest.raises(StudyError, match=r"https://git\.example/missing\.git") as error:
        load_corpus(f"{private_remote}missing.git?access={TOKEN}")
    assert TOKEN not in str(error.value)
