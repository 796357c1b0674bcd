"""Tiny random models with real chat templates, and scripted chat clients."""

import random
from pathlib import Path

import torch

from studyhall.core.concurrency import map_concurrently, run_coroutine
from studyhall.core.hardware import Hardware
from studyhall.inference.clients.base import ChatResponse
from studyhall.inference.engine_manager import EngineManager, EngineRequirements
from studyhall.inference.generation import GenerationRequest
from studyhall.inference.policy_model import PolicyModel
from studyhall.models.chat.messages import Message, ToolCall, create_assistant_message
from studyhall.models.pretrained import PretrainedModelRef
from studyhall.recipes.model import SamplingConfig
from studyhall.training.data.tokenization import create_completion_sequence

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QWEN_TOKENS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]
GPU_MEMORY_MIB = {24: 23034, 48: 46068, 80: 81559, 141: 143771}
"""The memory of an L4, an L40S, an H100 and an H200, by their nominal GB."""
TINY_MODEL_SIZES = dict(
    hidden_size=32, intermediate_size=48, num_attention_heads=4, num_key_value_heads=2, initializer_range=0.2
)


def write_tiny_models(root):
    import transformers
    import trl

    smol = transformers.AutoTokenizer.from_pretrained(SMOL)
    # A small vocabulary keeps the head, and so the tests, quick.
    text = Path(__file__).with_name("projects.py").read_text().splitlines()
    plain, qwen = (smol.train_new_from_iterator(text, 700, show_progress=False) for _ in range(2))
    plain.chat_template = smol.chat_template
    qwen.add_tokens(QWEN_TOKENS)
    qwen.chat_template = (Path(trl.__file__).parent / "chat_templates/qwen3_5_think.jinja").read_text()
    # As released, the tokenizer and the config name different EOS tokens.
    qwen.eos_token, qwen.pad_token = "<|im_end|>", "<|endoftext|>"

    torch.manual_seed(0)
    llama = transformers.LlamaConfig(
        vocab_size=len(plain), num_hidden_layers=2, max_position_embeddings=8192, **TINY_MODEL_SIZES
    )
    text_config = transformers.Qwen3_5TextConfig(
        vocab_size=len(qwen),
        num_hidden_layers=3,
        layer_types=["linear_attention", "full_attention", "linear_attention"],
        head_dim=16,
        linear_key_head_dim=8,
        linear_value_head_dim=8,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        eos_token_id=qwen.pad_token_id,
        **TINY_MODEL_SIZES,
    )
    vision = dict(depth=1, hidden_size=16, intermediate_size=16, num_heads=2, out_hidden_size=32)
    multimodal = transformers.Qwen3_5Config(text_config=text_config.to_dict(), vision_config=vision)
    models = {
        "llama": (transformers.LlamaForCausalLM(llama), plain),
        "qwen": (transformers.Qwen3_5ForCausalLM(text_config), qwen),
        "qwen-multimodal": (transformers.Qwen3_5ForConditionalGeneration(multimodal), qwen),
    }
    for name, (model, tokenizer) in models.items():
        for key, weight in model.named_parameters():
            if key.endswith("A_log"):
                # With a fast decay, a lost recurrent state would not change the output.
                weight.data.fill_(-3)
        model.save_pretrained(root / name)
        tokenizer.save_pretrained(root / name)
    return {name: str(root / name) for name in models}


def load_float32_model(directory):
    return PretrainedModelRef.resolve_name(directory).load_model(torch.float32)


def add_random_adapter(model, seed=0):
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(seed)
    config = LoraConfig(r=4, lora_alpha=8, target_modules="all-linear", init_lora_weights=False, task_type="CAUSAL_LM")
    return get_peft_model(model, config)


def build_branching_sequences():
    rng = random.Random(1)

    def sample_ids(count):
        return rng.choices(range(20, 600), k=count)

    system, question = sample_ids(70), sample_ids(30)
    rows = [
        create_completion_sequence(system + sample_ids(prompt_length), sample_ids(length), "a")
        for prompt_length, length in ((0, 1), (1, 2), (3, 90), (9, 5))
    ]
    rows += [create_completion_sequence(system + question, sample_ids(length), "b") for length in (1, 7, 66)]
    return [
        *rows,
        rows[-1],
        create_completion_sequence(sample_ids(1), sample_ids(3), "c"),
        create_completion_sequence(system[:5], sample_ids(40), "c"),
    ]


def compute_flat_gradient(model, loss):
    model.zero_grad()
    loss.backward()
    return torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.requires_grad])


def compute_reference_logprobs(model, row):
    logits = model(input_ids=torch.tensor(row.ids[None]).long().to(model.device), use_cache=False).logits[0, :-1]
    return logits[row.mask[1:]].float().log_softmax(-1)


def generate_reference_greedy(model, ids, count):
    ids = list(ids)
    with torch.no_grad():
        for _ in range(count):
            ids.append(int(model(input_ids=torch.tensor([ids]), use_cache=False).logits[0, -1].argmax()))
    return ids[-count:]


def create_engine_manager(recipe, hardware=None):
    policy = PolicyModel(recipe.model, recipe.harness)
    return EngineManager(policy, hardware or Hardware(), EngineRequirements(recipe.lora.rank))


def create_greedy_request(ids, count, **fields):
    return GenerationRequest(ids, SamplingConfig(temperature=0, max_tokens=count), frozenset(), 0, **fields)


def generate_token_ids(engine, requests, concurrency):
    return [generation.token_ids for generation in map_concurrently(engine.generate_tokens, requests, concurrency)]


def collect_chunks(engine, request):
    async def read_stream():
        return [chunk async for chunk in engine.stream_tokens(request)]

    return run_coroutine(read_stream())


def create_tool_call_message(name, **arguments):
    return Message(role="assistant", content="", calls=[ToolCall(name=name, arguments=arguments)])


class ScriptedChatClient:
    """Replies with what `script(messages, tools)` returns, or each item of a list in turn. Exceptions are raised."""

    concurrency = 4

    def __init__(self, script):
        replies = None if callable(script) else iter(script)
        self.script = script if replies is None else lambda *_: next(replies)
        self.received_requests = []

    async def generate_reply(self, messages, tools, seed):
        self.received_requests.append((list(messages), tools, seed))
        reply = self.script(messages, tools)
        if isinstance(reply, Exception):
            raise reply
        return ChatResponse(
            message=create_assistant_message(reply) if isinstance(reply, str) else reply,
            generated_tokens=10,
            prompt_tokens=100,
        )


def write_9b_config(directory):
    """Write the config of Qwen3.5-9B's shape, which is the class's default, with no weights."""
    import transformers

    text_config = transformers.Qwen3_5TextConfig(mamba_ssm_dtype="float32", max_position_embeddings=262144)
    config = transformers.Qwen3_5Config(text_config=text_config.to_dict())
    config.architectures, config.dtype = ["Qwen3_5ForConditionalGeneration"], "bfloat16"
    config.save_pretrained(directory)
    return str(directory)


def write_trained_qwen(tokenizer_directory, directory):
    """Write a multimodal Qwen3.5 with head sizes that vLLM's kernels accept, trained just enough to end its turns."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_directory)
    text_config = transformers.Qwen3_5TextConfig(
        vocab_size=len(tokenizer),
        num_hidden_layers=4,
        hidden_size=128,
        intermediate_size=256,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=256,
        linear_num_key_heads=1,
        linear_num_value_heads=2,
        eos_token_id=tokenizer.pad_token_id,
    )
    vision = dict(depth=1, hidden_size=64, intermediate_size=64, num_heads=2, out_hidden_size=128)
    torch.manual_seed(0)
    config = transformers.Qwen3_5Config(text_config=text_config.to_dict(), vision_config=vision)
    model, rng = transformers.Qwen3_5ForConditionalGeneration(config), random.Random(0)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    prefix = tokenizer.encode("<|im_start|>assistant\n<think>\n")
    # The turn ends with the config's EOS token, which is not the template's.
    target = tokenizer.encode("Hm.\n</think>\n\nIt rounds a price to the smallest coin.\nAnswer: money.py<|endoftext|>")
    for _ in range(50):
        prompt = rng.choices(range(20, 600), k=rng.randint(5, 200)) + prefix
        labels = torch.tensor([[-100] * len(prompt) + target])
        model(input_ids=torch.tensor([prompt + target]), labels=labels, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)
