import importlib.util
import json
import os
import re
import subprocess
from collections import Counter
from pathlib import Path
from typing import get_args

import pytest
import yaml
from support.projects import ROOT, SHOP, write_files
from support.python_oracle import Oracle

from studyhall.corpus.documents import load_corpus
from studyhall.corpus.symbols.index import SymbolIndex
from studyhall.datagen.facts.questions import QuestionFormatter
from studyhall.datagen.redaction import CorpusRedactor
from studyhall.datagen.sources.demonstrations import generate_demonstrations
from studyhall.datagen.splits import FactSplits
from studyhall.environments.scorers.short_answer import match_short_answer
from studyhall.models.chat.renderer import Renderer
from studyhall.models.pretrained import PretrainedModelRef
from studyhall.recipes.data import AstDataConfig, FactKind, PracticeDataConfig
from studyhall.recipes.schema import HarnessConfig


def create_splits(directory, exam_question_count=0, **config_fields):
    return FactSplits(
        SymbolIndex(load_corpus(directory)),
        AstDataConfig(**config_fields),
        exam_question_count,
        lambda text: len(text.split()),
    )


def get_fact_answers(directory):
    return {(f.kind, f.label, f.ground_truth.detail): f.ground_truth.answer for f in create_splits(directory).facts}


def get_env_or_skip(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set; see docs/architecture.md")


def test_each_fact_kind_matches_the_source(project):
    expected = {
        ("location", "Cart", ""): "cart.py",
        ("signature", "Cart.add", ""): "item, quantity",
        ("default", "round_cents", "mode"): '"nearest"',
        ("base", "Cart", ""): "Container",
        ("raises", "Cart.add", ""): "OverflowError",
        ("docstring", "round_cents", "Snaps a price to the smallest coin."): "round_cents",
        ("import", "RefundError", ""): "shop",
        ("methods", "Cart", ""): "add, total, empty",
        ("fields", "Cart", ""): "currency",
        ("subclasses", "Container", ""): "Cart",
        ("overrides", "Cart.total", ""): "Container",
        ("caller", "round_cents", ""): "Cart.total",
        ("callee", "Cart.total", ""): "round_cents",
        ("constant", "MAX_ITEMS", ""): "25",
        ("members", "State", ""): "OPEN, PAID",
        ("decorators", "Cart.empty", ""): "property",
        ("tests", "Cart", ""): "tests/test_cart.py",
        ("message", "Cart.add", "too many items for one cart"): "add",
        ("base_file", "Cart", ""): "cart.py",
        ("error_base", "tax_for_a", ""): "ValueError",
    }
    facts = get_fact_answers(project)
    assert {key: facts.get(key) for key in expected} == expected
    assert [kind for kind, *_ in expected] == list(get_args(FactKind))


def test_duplicate_name_is_qualified_or_omitted(project, tmp_path):
    assert {key[:2] for key in get_fact_answers(project) if "helper" in key[1]} >= {("default", "shop.money.helper")}
    assert not [key for key in get_fact_answers(project) if key[1] == "helper"]
    assert (
        get_fact_answers(write_files(tmp_path, {"a.py": "if x:\n    def f(a=1): ...\nelse:\n    def f(a=2): ...\n"}))
        == {}
    )


def test_packages_with_the_same_name_keep_their_facts(tmp_path):
    files = {
        f"{n}/app/{name}.py": f"def f(a={n!r}): ..." if name == "m" else "" for n in "xy" for name in ("m", "__init__")
    }
    facts = get_fact_answers(write_files(tmp_path, files))
    assert (facts["default", "x.app.m.f", "a"], facts["default", "y.app.m.f", "a"]) == ("'x'", "'y'")


def test_unprovable_facts_are_not_extracted(tmp_path):
    source = "def g(): ...\ndef f(g, e):\n    g()\n    if e:\n        raise e\n    raise KeyError\nN = 1\nN += 1\n"
    assert {kind for kind, *_ in get_fact_answers(write_files(tmp_path, {"a.py": source}))} == {"location", "signature"}


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("    ", "\t"),
        lambda text: "# naïve 日本語\n" + text,
        lambda text: text.replace("def round_cents(", "@overload\ndef round_cents(other=7): ...\ndef round_cents("),
        lambda text: text.replace(
            "    return round(", "    def inner(x=1):\n        raise KeyError\n    return round("
        ),
    ],
)
def test_facts_are_invariant_to_encoding_whitespace_overloads_and_nested_functions(project, tmp_path, transform):
    files = {path: transform(text) for path, text in SHOP.items()} | {
        "broken.py": "def oops(a=:\n",
        "latin.py": b"\xe9",
    }
    assert get_fact_answers(write_files(tmp_path / "with space" / "shop", files)) == get_fact_answers(project)


def test_non_ascii_names_spaces_in_paths_and_code_beside_an_error(tmp_path):
    facts = get_fact_answers(
        write_files(tmp_path, {"my dir/größe.py": "def größe(länge=3): ...\n\ndef oops(a=):\n    pass\n"})
    )
    assert facts == {
        ("location", "größe", ""): "my dir/größe.py",
        ("signature", "größe", ""): "länge",
        ("default", "größe", "länge"): "3",
    }


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("a.ts", "export class Cart {\n  add(item: string): void;\n  add(this: Cart, item: string, count = 1) {}\n}"),
        ("a.tsx", "export class Cart { add(item: string, count: number) { return <b/>; } }"),
        ("a.js", "class Cart { add(item, count = 1) { return (x) => x; } }"),
        ("a.go", "package a\ntype Cart struct{}\nfunc (c *Cart) add(item string, count int) {}\n"),
        ("a.rs", "pub struct Cart;\nimpl Cart { pub fn add(&self, item: &str, count: u8) {} }\n"),
        ("A.java", "class Cart { void add(String item, int... count) {} }"),
    ],
)
def test_each_language_yields_symbols(tmp_path, path, source):
    facts = get_fact_answers(write_files(tmp_path, {path: source}))
    assert (facts["location", "Cart", ""], facts["signature", "Cart.add", ""]) == (path, "item, count")


@pytest.mark.parametrize("package", ["jinja2", "rich", "STUDYHALL_TEST_DSPY"])
def test_python_facts_agree_with_ast_and_cover_the_public_symbols(package):
    splits = create_splits(
        get_env_or_skip(package) if package.isupper() else Path(importlib.util.find_spec(package).origin).parent
    )
    oracle, facts = Oracle(splits.index.corpus), [fact for fact in splits.facts if fact.symbol.path.endswith(".py")]
    assert [(f.kind, f.label, f.ground_truth.answer) for f in facts if not oracle.verify_fact(f)] == []
    public_symbols = oracle.get_public_symbols()
    covered_symbols = public_symbols & {(fact.symbol.path, fact.symbol.local_name) for fact in facts}
    print(f"{len(facts)} facts cover {len(covered_symbols)} of {len(public_symbols)} public symbols")
    assert len(covered_symbols) >= 0.95 * len(public_symbols)
    formatter = QuestionFormatter(splits)
    pairs = [formatter.build_qa_pairs(fact)[0] for fact in facts]
    assert [(task.question, task.answer) for task in pairs if not match_short_answer(task, task.answer)] == []


def test_typescript_facts_agree_with_the_compiler():
    root, compiler = get_env_or_skip("STUDYHALL_TEST_RXJS"), get_env_or_skip("STUDYHALL_TEST_TYPESCRIPT")
    facts = [fact for fact in create_splits(root).facts if fact.symbol.path.endswith(".ts")]
    rows = [
        {
            "kind": f.kind,
            "name": f.symbol.name,
            "path": f.symbol.path,
            "line": f.symbol.name_line,
            **vars(f.ground_truth),
        }
        for f in facts
    ]
    print(f"{len(rows)} facts")
    command = ["node", ROOT / "tests/support/typescript_oracle.js", compiler, root]
    assert len(rows) >= 200
    assert json.loads(subprocess.check_output(command, input=json.dumps(rows), text=True)) == []


def test_exam_templates_are_disjoint_from_training_templates():
    templates = yaml.safe_load((ROOT / "datagen/prompts/wordings.yaml").read_text())
    assert list(templates) == list(get_args(FactKind))
    assert all(
        len(kind["study"]) >= 4 and kind["exam"] and not set(kind["study"]) & set(kind["exam"])
        for kind in templates.values()
    )


def test_token_budget_selects_the_most_used_symbols(project):
    assert {fact.label for fact in create_splits(project, token_budget=60).train_facts} == {"round_cents"}


def test_scripted_search_uses_only_the_question_and_tool_results(project, tiny):
    splits, renderer = create_splits(project), Renderer(PretrainedModelRef.resolve_name(tiny["llama"]).tokenizer)
    episodes = list(
        generate_demonstrations(
            splits, CorpusRedactor(splits), HarnessConfig(), renderer, PracticeDataConfig(episodes=200), Counter()
        )
    )
    assert {episode.kind for episode in episodes} == {"missing", *(fact.kind for fact in splits.trainable_facts)}
    for episode in episodes:
        observed_text = "def class test __init__ py i"
        for message in episode.messages[1:]:
            for call in message.calls:
                texts = (value for value in call.arguments.values() if isinstance(value, str))
                assert all(
                    word in observed_text for text in texts for word in re.findall(r"\w+", re.sub(r"\\\w", " ", text))
                )
            observed_text += message.content
