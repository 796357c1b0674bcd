"""python -m benchmarks.scale datagen DIRECTORY | teacher | report RUN_DIRECTORY | loss | papers FILE"""

import asyncio
import json
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from .workloads import get_package_directory

ALL_FACTS = ["sft.mix.practice=0", "data.ast.token_budget=null", "data.ast.kinds=null", "data.ast.wordings=3"]
SLOT_COUNT, LATENCY_SECONDS, CALL_COUNT = 64, 0.2, 2000


def measure_datagen(work_directory: Path, corpus: str) -> None:
    """Time datagen of all AST pairs through the CLI, for `corpus` and for ten copies under different names."""
    name = Path(corpus).name
    for copy_index in range(10):
        for file in Path(corpus).rglob("*.py"):
            target = (
                work_directory
                / "large"
                / f"copy{copy_index}"
                / str(file.relative_to(corpus)).replace(name, f"{name}{copy_index}")
            )
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(file.read_text().replace(name, f"{name}{copy_index}"))
    for directory in (corpus, work_directory / "large"):
        start_time = time.monotonic()
        subprocess.run(
            _build_datagen_command(directory, work_directory / f"{Path(directory).name}-run", *ALL_FACTS), check=True
        )
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
        print(f"{Path(directory).name}: {time.monotonic() - start_time:.1f} s, {peak:.2f} GB")


def measure_teacher(work_directory: Path) -> None:
    """Measure the utilization of a loopback mock's slots, from the first request to the last reply."""
    spans: list[tuple[float, float]] = []

    async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while header := await reader.readline():
            header += await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.findall(rb"(?i)content-length: (\d+)", header)[0]))
            start_time = time.monotonic()
            await asyncio.sleep(LATENCY_SECONDS)
            message = {"content": json.dumps({"question": f"Why {len(spans)}?", "answer": "Because."})}
            body = json.dumps(
                {"choices": [{"message": message}], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}
            )
            writer.write(
                f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"
                f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
            )
            spans.append((start_time, time.monotonic()))

    async def run_mock_server() -> None:
        async with await asyncio.start_server(handle_connection, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
            overrides = [
                "teacher.model=mock",
                f"teacher.url={url}",
                f"teacher.concurrency={SLOT_COUNT}",
                "sft.mix.teacher=1",
            ]
            overrides += [f"data.teacher.pairs={CALL_COUNT}", "data.teacher.pairs_per_call=1", "sft.mix.practice=0"]
            await asyncio.to_thread(
                subprocess.run,
                _build_datagen_command(get_package_directory("jinja2"), work_directory / "run", *overrides),
                check=True,
            )

    asyncio.run(run_mock_server())
    elapsed = max(end for _, end in spans) - min(start for start, _ in spans)
    print(f"{len(spans)} calls kept {len(spans) * LATENCY_SECONDS / SLOT_COUNT / elapsed:.1%} of the slots busy")


def measure_report(work_directory: Path, run: str) -> None:
    """Time Chromium loading a report with the episodes of `run` repeated to 5,000, each with long tool output."""
    from studyhall.eval.report.html import EvaluationArtifacts, write_report
    from studyhall.models.chat.messages import Message

    artifacts = EvaluationArtifacts.load_from_directory(Path(run))
    for record in artifacts.records:
        record.episode.messages[2:2] = [Message(role="tool", content="x = call(y) <b>\n" * 500)] * 5
    artifacts.records = [artifacts.records[index % len(artifacts.records)] for index in range(5000)]
    page = write_report(artifacts, work_directory)
    flags = "--headless --no-sandbox --disable-gpu --no-first-run --disable-sync --disable-background-networking"
    command = ["chromium", *flags.split(), "--disable-component-update", f"--user-data-dir={work_directory}/browser"]
    start_time = time.monotonic()
    subprocess.run(
        [*command, f"--screenshot={work_directory}/page.png", page.as_uri()], check=True, capture_output=True
    )
    print(
        f"{page.stat().st_size / 1e6:.0f} MB rendered in {time.monotonic() - start_time:.1f} s, "
        "including browser startup"
    )


def measure_loss(work_directory: Path) -> None:
    """Measure the peak memory of one training pass with Qwen3.5's vocabulary, on a model of negligible size."""
    import transformers

    from studyhall.models.attention.layout import prepare_model
    from studyhall.training.data.packing import pack_rows
    from studyhall.training.data.tokenization import create_completion_sequence
    from studyhall.training.losses import compute_cross_entropy

    sizes = {"vocab_size": 248_320, "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig.from_dict(sizes | {"num_hidden_layers": 1}))
    prepare_model(model.requires_grad_(False))
    model.model.layers.requires_grad_(True)
    baseline_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for token_count in (1024, 8192):
        compute_cross_entropy(
            model, model, pack_rows([create_completion_sequence([1], [2] * token_count, "")], token_count)[0]
        ).sum().backward()
        added_gb = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - baseline_rss) / 1e6
        print(
            f"{token_count} tokens: {added_gb:.2f} GB more at the peak; "
            f"float32 logits would be {token_count * 248_320 * 4 / 1e9:.1f} GB"
        )


def measure_papers(work_directory: Path, file: str) -> None:
    """Index 50,000 abstracts made of sentences sampled from the papers in `file`, and search for their titles."""
    from studyhall.core.io import read_jsonl, write_jsonl
    from studyhall.corpus.documents import load_corpus
    from studyhall.environments.tools.papers import PaperToolset
    from studyhall.recipes.schema import HarnessConfig

    real_papers, rng = [row for row in read_jsonl(Path(file)) if row["abstract"]], random.Random(0)
    sentences = [sentence for row in real_papers for sentence in row["abstract"].split(". ")]
    rows = (
        {"id": index, "title": rng.choice(real_papers)["title"], "abstract": ". ".join(rng.sample(sentences, 8))}
        for index in range(50_000)
    )
    write_jsonl(work_directory / "papers.jsonl", rows)
    start_time = time.monotonic()
    toolset = PaperToolset(load_corpus(work_directory / "papers.jsonl"), HarnessConfig())
    toolset.search("first")
    index_seconds, query_seconds = time.monotonic() - start_time, []
    for row in real_papers[:500]:
        start_time = time.monotonic()
        toolset.search(row["title"])
        query_seconds.append(time.monotonic() - start_time)
    print(
        f"indexed in {index_seconds:.1f} s; query median {1000 * median(query_seconds):.1f} ms, "
        f"max {1000 * max(query_seconds):.1f} ms"
    )


def _build_datagen_command(corpus: str | Path, output_directory: Path, *overrides: str) -> list[str]:
    return [
        sys.executable,
        "-m",
        "studyhall.launch",
        "datagen",
        str(corpus),
        "--recipe",
        "facts-laptop",
        "sft.mix.tulu3=0",
        "--out",
        str(output_directory),
        *overrides,
    ]


if __name__ == "__main__":
    parts = {
        "datagen": measure_datagen,
        "teacher": measure_teacher,
        "report": measure_report,
        "loss": measure_loss,
        "papers": measure_papers,
    }
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["STUDYHALL_CACHE"] = f"{directory}/cache"
        parts[sys.argv[1]](Path(directory), *sys.argv[2:])
