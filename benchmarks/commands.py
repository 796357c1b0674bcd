"""Time and peak memory of CLI commands: python -m benchmarks.commands each | files | pairs | episodes"""

import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from studyhall.core.io import read_json, write_jsonl

from .scale import ALL_FACTS
from .workloads import get_package_directory

FILE_COUNT, PAIR_FILE_COUNT, QUESTION_COUNT = 100_000, 26_500, 10_000
LAPTOP_ARGUMENTS = ["--recipe", "facts-laptop", "sft.mix.tulu3=0"]
WORDS = "load save parse build merge check route index batch token cache queue frame image order event".split()  # noqa: SIM905
MODULE_TEMPLATE = '''from .m{other} import {called}


class {name}({base}):
    """Keeps the {words} of part {number}."""

    def {method}(self, {first}, {second}={number}):
        if {first} is None:
            raise ValueError("no {first} in part {number}")
        return {called}({first}, {second})


def step_{number}({first}, {second}=None):
    return [{first}, {second}]
'''


def time_command(label: str, *arguments: object) -> None:
    start_time = time.monotonic()
    with tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-m", "studyhall.launch", *map(str, arguments)]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=log, stderr=log).pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read())
    print(f"{label}: {time.monotonic() - start_time:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB", flush=True)


def time_each_command(work_directory: Path) -> None:
    """Time every command on a small and a large package, with minimal training and exam to expose the overhead."""
    for package in ("anyio", "sympy"):
        corpus, run_directory = get_package_directory(package), work_directory / package
        arguments = [corpus, *LAPTOP_ARGUMENTS, "sft.max_steps=2", "eval.limit=4", "--out", run_directory]
        time_command(f"{package}, run --dry-run", "run", *arguments, "--dry-run")
        for command in ("datagen", "train", "run"):
            time_command(f"{package}, {command}", command, *arguments)
        time_command(f"{package}, run again", "run", *arguments)
        time_command(f"{package}, report", "report", run_directory)
        time_command(f"{package}, ask", "ask", run_directory, "Which file defines `sleep`?")
        time_command(f"{package}, export", "export", run_directory)
        time_command(f"{package}, exam check", "exam", "check", run_directory / "exam.jsonl", corpus)


def time_many_files(work_directory: Path) -> None:
    _write_corpus(corpus := work_directory / "corpus", FILE_COUNT)
    time_command(
        f"{FILE_COUNT:,} files, datagen", "datagen", corpus, *LAPTOP_ARGUMENTS, "--out", work_directory / "files"
    )


def time_many_pairs(work_directory: Path) -> None:
    _write_corpus(corpus := work_directory / "pairs-corpus", PAIR_FILE_COUNT)
    arguments = [corpus, *LAPTOP_ARGUMENTS, *ALL_FACTS, "--out", work_directory / "pairs"]
    time_command("pairs, datagen", "datagen", *arguments)
    pair_count = sum(kind["pairs"] for kind in read_json(work_directory / "pairs/data/card.json")["kinds"].values())
    time_command(f"{pair_count:,} pairs, train for one step", "train", *arguments, "sft.max_steps=1")


def time_many_episodes(work_directory: Path) -> None:
    rows = (
        {"id": index, "question": f"Where is part {index}?", "answer": f"m{index % 2}.py"}
        for index in range(QUESTION_COUNT)
    )
    write_jsonl(work_directory / "exam.jsonl", rows)
    with ThreadingHTTPServer(("127.0.0.1", 0), _MockChatHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        mock = ["eval.hosted.mock.model=mock", f"eval.hosted.mock.url=http://127.0.0.1:{server.server_port}/v1"]
        exam = [
            f"eval.exam={work_directory / 'exam.jsonl'}",
            "eval.arms=[mock]",
            "eval.budgets=[k5]",
            "eval.rollouts=5",
        ]
        arguments = [get_package_directory("anyio"), *LAPTOP_ARGUMENTS, *mock, *exam, "--out", work_directory / "exam"]
        time_command(f"{5 * QUESTION_COUNT:,} episodes, eval", "eval", *arguments)
        server.shutdown()
    time_command(f"{5 * QUESTION_COUNT:,} episodes, report", "report", work_directory / "exam")


def _write_corpus(directory: Path, file_count: int) -> None:
    rng = random.Random(0)
    for index in range(file_count):
        words, imported_index = rng.sample(WORDS, 5), index - index % 100
        names = dict(zip(("method", "first", "second"), words, strict=False))
        names |= {"name": f"{words[3].title()}Part{index}", "base": "object", "called": f"step_{imported_index}"}
        (package := directory / f"p{index // 100}").mkdir(parents=True, exist_ok=True)
        text = MODULE_TEMPLATE.format(number=index, other=imported_index, words=" and ".join(words), **names)
        (package / f"m{index}.py").write_text(text.partition("\n")[2] if index == imported_index else text)


class _MockChatHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        usage = {"prompt_tokens": 300, "completion_tokens": 200}
        body = json.dumps({"choices": [{"message": {"content": "It is in m0.py. " * 50}}], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    parts = {
        "each": time_each_command,
        "files": time_many_files,
        "pairs": time_many_pairs,
        "episodes": time_many_episodes,
    }
    if len(sys.argv) != 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["STUDYHALL_CACHE"] = f"{temporary_directory}/cache"
        parts[sys.argv[1]](Path(temporary_directory))
