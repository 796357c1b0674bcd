import string
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st

from studyhall.recipes.errors import RecipeError
from studyhall.recipes.loader import load_recipe
from studyhall.recipes.validation_messages import iter_recipe_keys

KEYS = [key for key, _ in iter_recipe_keys()]


def get_error(*overrides, recipe="facts-laptop"):
    with pytest.raises(RecipeError) as error:
        load_recipe(recipe, overrides)
    return error.value


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("eval.budgets=[direct,k-five]", 'eval.budgets[1]="k-five": expected direct, kN or kN-forced'),
        ("selection.budgets=[k0]", 'selection.budgets[0]="k0": expected direct, kN or kN-forced'),
        ("eval.budgets=k5", 'eval.budgets="k5": expected a list'),
        ("eval.budgets.first=k5", 'eval.budgets={"first": "k5"}: expected a list'),
        ("eval.budgets=[k5,k5]", "budgets lists k5 more than once"),
        ("eval.budget_weights={k7: 1}", "budget_weights has k7, which is not in budgets=[direct,k5]"),
        ("eval.grading=harsh", "eval.grading=\"harsh\": expected 'lenient' or 'strict'"),
        ("data.own.min_score=70", "data.own.min_score=70: must be less than or equal to 1"),
        ("sft.max_steps=1,000", 'sft.max_steps="1,000": expected an integer'),
        ("sft.learning_rate=0,5e-4", 'sft.learning_rate="0,5e-4": expected a number'),
        ("lora.rank=yes", "lora.rank=true: expected no boolean"),
        ("lora=8", "lora=8: expected a section with the keys rank, alpha"),
        ("corpus.commit=1234567", "corpus.commit=1234567: expected text; put quotes"),
        ("corpus.exclude=[*.md]", '"corpus.exclude" is not valid YAML: put quotes'),
        ("opd.max_steps=2", "opd.mix is required once any key of opd is set. Its keys are: tulu3"),
        ("lora.quantization=nf4", "Unknown key 'lora.quantization'. The keys of lora are: rank, alpha"),
        ("lroa.rank=4", "Did you mean 'lora.rank'?"),
        ("rank=4", "Did you mean 'lora.rank'?"),
        ("harness.top_p=0.5", "Did you mean 'harness.sampling.top_p'?"),
        ("eval.hosted.large.modle=m", "Did you mean 'eval.hosted.large.model'?"),
        ("lora.rank", 'The argument "lora.rank" is not of the form key=value'),
    ],
)
def test_error_names_the_key_the_value_and_the_expectation(override, expected):
    assert expected in str(get_error(override))


@pytest.mark.parametrize("key", ["data.own.min_score", "data.practice.casual", "sft.warmup", "rl.brevity"])
def test_fraction_accepts_both_bounds(key):
    for bound in (0, 1):
        value = load_recipe("laptop", [f"{key}={bound}"])
        for name in key.split("."):
            value = getattr(value, name)
        assert value == bound


@pytest.mark.parametrize(
    "secret", ["sk-live-x1", "hf_" + "aB" * 17, "9f" * 20, "123e4567-e89b-12d3-a456-426614174000", "me:x7@example.com"]
)
def test_misplaced_secret_is_not_echoed(secret, tmp_path):
    templates = ["teacher.retries={}", "judge={}", "eval.arms={}", "eval.budgets=[{}]", "lora.rank=[{}", "{}"]
    errors = [get_error(template.format(secret)) for template in templates]
    (tmp_path / "broken.yaml").write_text(f"teacher:\n  api_key_env: {secret}: x\n")
    errors.append(get_error(recipe=tmp_path / "broken.yaml"))
    assert secret not in "".join(line for error in errors for line in traceback.format_exception(error))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("lora:\n\trank: 8\n", "line 2, column 1: indent with spaces"),
        ("seed: 1\nseed: 2\n", "line 2, column 1: found duplicate key seed"),
        ("lora.rank: 8\n", "nest it"),
        ("extends: [laptop, tiny]\n", 'extends=["laptop", "tiny"]: expected one recipe'),
        ("42\n", "a single value"),
    ],
)
def test_file_error_names_the_cause(tmp_path, text, expected):
    (tmp_path / "recipe.yaml").write_text(text)
    assert expected in str(get_error(recipe=tmp_path / "recipe.yaml"))


@given(st.sampled_from(KEYS), st.text(string.printable, max_size=8))
def test_any_override_loads_or_names_its_section(key, value):
    try:
        load_recipe("tiny", [f"{key}={value}"])
    except RecipeError as error:
        assert key.split(".")[0] in str(error)
