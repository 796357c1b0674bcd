"""The workloads that both sides of a benchmark run: the same model, tokens and batches."""

import gc
import importlib.util
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from studyhall.agent.loop import build_initial_messages
from studyhall.core.hardware import Hardware, has_gpu
from studyhall.corpus.documents import load_corpus
from studyhall.datagen.notes import build_repo_map
from studyhall.launch.context import RunContext, load_run_context
from studyhall.launch.stages.data import DatasetBuilder
from studyhall.launch.stages.training_data import tokenize_source
from studyhall.models.chat.messages import Message
from studyhall.recipes.loader import load_recipe
from studyhall.recipes.stages import DistillationConfig, SupervisedConfig
from studyhall.training.data.tokenization import TokenizedDataset

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOOL_PROMPT_TOKENS = 520
PLAIN_EPISODE_OVERRIDES = (
    *(f"data.practice.{share}=0" for share in ("casual", "missing", "changed", "studied")),
    *("data.practice.max_tokens=330", "harness.read_lines=14", "harness.output_chars=1500"),
)
"""Pinned here, so that tuning the laptop recipe doesn't change the benchmark."""


@dataclass(frozen=True)
class BenchmarkConfig:
    model: str
    corpus: str
    data_directory: Path
    """Contains mbpp/mbpp.jsonl and ifeval/input_data.jsonl."""
    work_directory: Path
    precision: str

    def create_run_context(self, *overrides: str) -> RunContext:
        all_overrides = [
            f"model={self.model}",
            "lora.rank=128",
            "harness.thinking=false",
            "sft.learning_rate=1e-4",
            "sft.mix.tulu3=0",
            *PLAIN_EPISODE_OVERRIDES,
            *overrides,
        ]
        hardware = Hardware(precision=self.precision)
        return load_run_context(
            self.corpus, load_recipe("facts-laptop", all_overrides), self.work_directory / "run", hardware
        )


def get_package_directory(name: str) -> str:
    spec = importlib.util.find_spec(name)
    return str(Path(spec.origin).parent) if spec and spec.origin else name


def build_training_workload(
    name: str, benchmark_config: BenchmarkConfig
) -> tuple[RunContext, SupervisedConfig | DistillationConfig, dict[str, TokenizedDataset]]:
    opd_overrides = [
        "opd.mix.mbpp=1",
        "opd.mix.tulu3=1",
        "opd.prompts=64",
        "opd.samples=1",
        "opd.max_tokens=256",
        "opd.max_steps=1",
    ]
    opd_overrides += [
        f"datasets.mbpp={benchmark_config.data_directory}/mbpp/mbpp.jsonl",
        f"datasets.tulu3={benchmark_config.data_directory}/ifeval/input_data.jsonl",
    ]
    episode_overrides = ["sft.mix.ast=0", f"sft.batch_size={32 if has_gpu() else 8}", "data.practice.episodes=96"]
    overrides = {
        "opd": opd_overrides,
        "sft-agent": episode_overrides,
        "sft-agent-hybrid": episode_overrides,
        "sft-qa": ["sft.mix.practice=0", "sft.batch_size=32", "data.ast.token_budget=null"],
        "cpt": [
            "sft.mix.ast=0",
            "sft.mix.practice=0",
            "sft.mix.code=1",
            f"sft.batch_size={32 if has_gpu() else 2}",
            "sft.max_tokens=1024",
        ],
    }[name]
    # The first step warms up and is not timed.
    step_count = 5 if name == "sft-qa" and has_gpu() else 3 if name == "sft-qa" or has_gpu() else 2
    run_context = benchmark_config.create_run_context(f"sft.max_steps={step_count}", *overrides)
    dataset_builder, stage = DatasetBuilder(run_context), run_context.recipe.opd or run_context.recipe.sft
    assert stage is not None
    sources = {}
    for source in dataset_builder.get_shares(stage):
        rows = list(islice(dataset_builder.generate_rows(source), 3000))
        if source == "practice":
            system_message = build_long_system_prompt(run_context)
            rows = [row.model_copy(update={"messages": [system_message, *row.messages[1:]]}) for row in rows]
        dataset = tokenize_source(dataset_builder, source, rows, stage)
        sources[dataset.name] = dataset
    if name == "cpt":
        sources["code"].examples = [example for example in sources["code"].examples if len(example[0].ids) == 1024]
    return run_context, stage, sources


def build_long_system_prompt(run_context: RunContext) -> Message:
    """Return a system prompt padded with a repo map to the length of a native tool prompt."""
    renderer, name = run_context.policy.get_renderer(), run_context.corpus.name
    remaining_tokens = TOOL_PROMPT_TOKENS - len(
        renderer.render_prompt(build_initial_messages(name, "", "."), run_context.toolset.tools)
    )
    return build_initial_messages(name, "", build_repo_map(run_context.index, renderer, remaining_tokens).text)[0]


def write_hybrid_model(reference_model: str, directory: Path) -> str:
    """Write a random Qwen3.5 with the 9B's proportions, and the tokenizer and rough width of `reference_model`."""
    import torch
    import transformers

    hidden_size = transformers.AutoConfig.from_pretrained(reference_model).hidden_size // 128 * 128
    tokenizer = transformers.AutoTokenizer.from_pretrained(reference_model)
    config = transformers.Qwen3_5TextConfig.from_dict(
        {
            "vocab_size": len(tokenizer),
            "hidden_size": hidden_size,
            "intermediate_size": 3 * hidden_size,
            "num_hidden_layers": 12,
            "num_attention_heads": 8,
            "num_key_value_heads": 2,
            "head_dim": hidden_size // 8,
            "linear_num_key_heads": hidden_size // 128,
            "linear_num_value_heads": hidden_size // 64,
            "linear_key_head_dim": 64,
            "linear_value_head_dim": 64,
        }
    )
    torch.manual_seed(0)
    transformers.Qwen3_5ForCausalLM(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


def write_random_9b(corpus: str, directory: Path, **sizes: int) -> str:
    """Write random weights of Qwen3.5-9B's shape, which is the config's default. Nothing is downloaded."""
    import torch
    import transformers
    import trl
    from tokenizers import Tokenizer
    from tokenizers.implementations import ByteLevelBPETokenizer

    bpe_tokenizer = ByteLevelBPETokenizer()
    special_tokens = [
        "<|endoftext|>",
        "<|im_start|>",
        "<|im_end|>",
        "<think>",
        "</think>",
        "<tool_call>",
        "</tool_call>",
    ]
    texts = [document.text for document in load_corpus(corpus).documents.values()]
    bpe_tokenizer.train_from_iterator(texts, special_tokens=special_tokens, show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(bpe_tokenizer.to_str()),
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
    )
    tokenizer.chat_template = (Path(trl.__file__).parent / "chat_templates/qwen3_5_think.jinja").read_text()
    tokenizer.save_pretrained(directory)
    with torch.device(Hardware().device):
        config = transformers.Qwen3_5TextConfig.from_dict(sizes | {"eos_token_id": tokenizer.pad_token_id})
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(directory)
    gc.collect()
    torch.cuda.empty_cache()
    return str(directory)
