"""Small corpora, and the ways the tests start studyhall."""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from signal import SIG_DFL, SIGINT
from signal import signal as set_handler

import pytest

ROOT = Path(__file__).parents[2]
SHARED_DATA_DIRECTORY = Path(os.environ.get("STUDYHALL_TEST_DATA", ROOT.parent / "shared/data"))
CLI_COMMAND = [sys.executable, "-m", "studyhall.launch"]

_TAX = '''
def tax_for_{name}(amount, rate={rate}):
    """Works out the duty that is owed in region number {rate}."""
    if amount < 0:
        raise RefundError("negative")
    return round_cents(amount * rate)
'''
SHOP = {
    "__init__.py": "from .cart import Cart\nfrom .money import *\n",
    "cart.py": '''from enum import Enum

from .money import round_cents

MAX_ITEMS = 25


class State(Enum):
    OPEN = 1
    PAID = 2


class Container:
    def total(self):
        return 0


class Cart(Container):
    """Holds what a customer is about to buy."""

    currency = "EUR"

    def add(self, item, quantity=1):
        if quantity > MAX_ITEMS:
            raise OverflowError("too many items for one cart")

    def total(self):
        return round_cents(0)

    @property
    def empty(self):
        return True


def helper():
    pass
''',
    "money.py": '''class RefundError(ValueError):
    pass


def round_cents(
    amount,
    mode="nearest",
):
    """Snaps a price to the smallest coin."""
    return round(amount, 2)


def helper(flag=False):
    pass
''',
    "tax.py": "from .money import RefundError, round_cents\n"
    + "\n".join(_TAX.format(name=name, rate=rate) for rate, name in enumerate("abcdefghijklmnop", 30)),
    "tests/test_cart.py": "from shop import Cart\n\n\ndef test_add():\n    Cart().add(1)\n",
    "README.md": "# Shop\n\n" + "A cart holds items until they are paid for, and rounds each price. " * 4 + "\n",
}


def write_files(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def write_jsonl_file(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl_rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines() if line]


def get_shared_path(name):
    if not (SHARED_DATA_DIRECTORY / name).exists():
        pytest.skip(f"the public data file {name} is absent; see docs/architecture.md")
    return SHARED_DATA_DIRECTORY / name


def build_small_overrides(model, *more):
    """Overrides that make `facts-laptop` take a second on a tiny model, which finishes no general answer."""
    sizes = "sft.max_steps=3 lora.rank=4 data.practice.episodes=12 data.practice.max_tokens=900 eval.questions=3"
    return [
        f"model={model}",
        *sizes.split(),
        "harness.sampling.max_tokens=6",
        "harness.context_tokens=4096",
        "sft.mix.tulu3=0",
        *more,
    ]


def write_prompts_file(directory):
    """General prompts in Tulu 3's format."""
    rows = ({"messages": [{"role": "user", "content": f"Tell me about the number {n}."}]} for n in range(80))
    return write_jsonl_file(directory / "prompts.jsonl", rows)


def run_cli(*arguments, **options):
    return subprocess.run([*CLI_COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def run_cli_and_signal(condition, signal, *arguments):
    """Starts studyhall, and signals it once the condition holds."""
    # A shell's background job hands down SIGINT as ignored.
    command, as_in_a_terminal = [*CLI_COMMAND, *map(str, arguments)], partial(set_handler, SIGINT, SIG_DFL)
    with subprocess.Popen(command, preexec_fn=as_in_a_terminal, stderr=subprocess.PIPE, text=True) as process:
        while not condition():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
        process.send_signal(signal)
        return process.communicate()[1], process.returncode
