import pytest
from support.projects import ROOT

from studyhall.recipes.errors import RecipeError
from studyhall.recipes.loader import list_builtin_recipes, load_recipe


@pytest.mark.parametrize("name", list_builtin_recipes())
def test_each_builtin_recipe_loads(name):
    assert load_recipe(name).name == name


def test_recipes_have_the_papers_hyperparameters():
    cpt, sft = load_recipe("cpt-code"), load_recipe("sft-opd")
    assert (cpt.lora.rank, cpt.lora.alpha, cpt.cpt.learning_rate, cpt.cpt.batch_size) == (128, 32, 1e-4, 32)
    assert (sft.lora.rank, sft.sft.learning_rate, sft.opd.prompts, sft.opd.samples) == (256, 4.9e-4, 60000, 4)
    assert list(sft.get_stages()) == ["sft", "opd"]


def test_recipes_are_merged_and_overrides_take_precedence():
    recipe = load_recipe("cpt-code+studybench-dspy", ["cpt.mix.mbpp=0", "harness.sampling.top_k=5"])
    assert (recipe.corpus.include, recipe.cpt.mix.get_shares()) == (["/dspy/", "/tests/"], {"code": 1})
    assert (recipe.harness.sampling.top_k, recipe.harness.sampling.top_p) == (5, 0.95)


def test_a_file_with_a_bom_and_crlf_line_endings_loads(tmp_path):
    (tmp_path / "laptop.yaml").write_bytes(b"\xef\xbb\xbfextends: laptop\r\n\r\nsft:\r\n  learning_rate: 1e-4\r\n")
    assert load_recipe(tmp_path / "laptop.yaml") == load_recipe("laptop", ["sft.learning_rate=0.0001"])


def test_text_is_not_interpolated_and_keys_are_not_echoed():
    assert load_recipe("laptop", ["name=${oc.env:HOME}"]).name == "${oc.env:HOME}"
    for override in (
        "teacher.api_key_env=sk-abc",
        "teacher.url=https://me:sk-abc@127.0.0.1/v1",
        "teacher.api_key=sk-abc",
    ):
        with pytest.raises(RecipeError) as error:
            load_recipe("laptop", ["teacher.model=m", override])
        assert "sk-abc" not in str(error.value)


def test_each_accelerate_file_loads():
    from accelerate.commands.config.config_args import load_config_from_file

    distributed_types = {
        name: load_config_from_file(str(ROOT / f"launch/{name}.yaml")).distributed_type
        for name in ("gpu", "ddp", "zero2", "zero3")
    }
    assert distributed_types == {"gpu": "NO", "ddp": "MULTI_GPU", "zero2": "DEEPSPEED", "zero3": "DEEPSPEED"}
