"""Plants generated credentials in copies of repositories, and measures what masking misses and what else it changes.

    python -m benchmarks.secret_masking REPOSITORY... [--seed 0] [--show]

The exit status is 1 if a credential is exposed, a file stops parsing, or 0.1% of a repository's other lines change.
"""

import argparse
import base64
import random
import re
import shutil
import string
import tempfile
import time
import uuid
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import yaml

from studyhall.corpus.documents import load_corpus
from studyhall.corpus.secrets.masking import mask_secrets
from studyhall.corpus.symbols.languages import detect_language, parse_source

SHAPES_FILE = Path(__file__).with_name("secret_shapes.yaml")
MAX_CHANGED_LINE_SHARE = 0.001
EXPOSED_SUBSTRING_CHARS = 6
WORDS = ["Falcon", "Winter", "Maple", "Harbor", "Tiger", "Orange", "Nimbus", "Copper", "Violet", "Summit"]


class Shape(NamedTuple):
    group: str
    path: str
    template: str
    """Has one placeholder, such as `<<password>>`, which names a kind of `generate_credential`."""

    def instantiate(self, rng: random.Random) -> tuple[str, str]:
        """Return the text with a generated credential, and that credential."""
        before, kind, after = re.split(r"<<([a-z0-9]+)>>", self.template)
        credential = generate_credential(kind, rng)
        return f"{before}{credential}{after}".removesuffix("\n") + "\n", credential


def load_shapes() -> list[Shape]:
    groups = yaml.safe_load(SHAPES_FILE.read_text(encoding="utf-8"))
    return [
        Shape(group, path, template)
        for group, files in groups.items()
        for path, templates in files.items()
        for template in templates
    ]


def generate_credential(kind: str, rng: random.Random) -> str:
    """Return a made-up credential of `kind`."""

    def sample(length: int, alphabet: str = string.ascii_letters + string.digits) -> str:
        return "".join(rng.choices(alphabet, k=length))

    def encode(data: bytes) -> str:
        return base64.b64encode(data).decode()

    def encode_url(data: bytes) -> str:
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    generators = {
        "password": lambda: rng.choice(WORDS) + rng.choice(WORDS).lower() + str(rng.randrange(10, 2030)),
        "symbols": lambda: rng.choice(WORDS) + sample(1, "!#%*@") + sample(6) + sample(1, "!#%*^") + sample(2),
        "word": lambda: (rng.choice(WORDS) + rng.choice(WORDS)).lower(),
        "phrase": lambda: " ".join(rng.sample(WORDS, 4)).lower(),
        "digits": lambda: str(rng.randrange(10**7, 10**9)),
        "random": lambda: sample(rng.choice([16, 20, 24, 32])),
        "hex": lambda: rng.randbytes(rng.choice([16, 20, 32])).hex(),
        "base64": lambda: encode(rng.randbytes(rng.choice([24, 32, 64]))),
        "pem": lambda: encode(rng.randbytes(48)),
        "uuid": lambda: str(uuid.UUID(int=rng.getrandbits(128), version=4)),
        "django": lambda: sample(50, string.ascii_lowercase + string.digits + "!@#$%^&*(-_=+)"),
        "aws": lambda: "AKIA" + sample(16, string.ascii_uppercase + "234567"),
        "github": lambda: "ghp_" + sample(36),
        "gitlab": lambda: "glpat-" + sample(20),
        "stripe": lambda: "sk_live_" + sample(24),
        "openai": lambda: "sk-proj-" + sample(48),
        "huggingface": lambda: "hf_" + sample(34, string.ascii_letters),
        "google": lambda: "AIzaSy" + sample(33),
        "npm": lambda: "npm_" + sample(36),
        "sendgrid": lambda: f"SG.{sample(22)}.{sample(43)}",
        "shopify": lambda: "shpat_" + rng.randbytes(16).hex(),
        "digitalocean": lambda: "dop_v1_" + rng.randbytes(32).hex(),
        "databricks": lambda: "dapi" + rng.randbytes(16).hex(),
        "slack": lambda: f"xoxb-{sample(12, string.digits)}-{sample(13, string.digits)}-{sample(24)}",
        "webhook": lambda: f"T{sample(9).upper()}/B{sample(9).upper()}/{sample(24)}",
        "telegram": lambda: "AA" + sample(33),
        "jwt": lambda: ".".join(
            map(encode_url, (b'{"alg":"HS256"}', b'{"sub":"%s"}' % sample(12).encode(), rng.randbytes(32)))
        ),
    }
    return generators[kind]()


def is_exposed(credential: str, masked_text: str, template: str) -> bool:
    """Return whether a substring of `credential` that is not part of `template` remains in `masked_text`."""
    starts = range(len(credential) - EXPOSED_SUBSTRING_CHARS + 1)
    substrings = (credential[start : start + EXPOSED_SUBSTRING_CHARS] for start in starts)
    return any(substring in masked_text and substring not in template for substring in substrings)


def load_unmasked_texts(root: Path) -> dict[str, str]:
    with patch("studyhall.corpus.documents.mask_secrets", lambda text, *_, **__: text):
        return {path: document.text for path, document in load_corpus(root).documents.items()}


def find_exposed_shapes(root: Path, texts: dict[str, str], shapes: list[Shape], rng: random.Random) -> Iterator[str]:
    """Plant each of `shapes` in a copy of the corpus at `root`, and describe those that are not masked.

    A shape is appended to a file of the repository with the same suffix. Without one, it gets a file of its own.
    """
    free_paths, planted = rng.sample(sorted(texts), len(texts)), {}
    with tempfile.TemporaryDirectory() as directory:
        copy = Path(shutil.copytree(root, Path(directory) / root.name, symlinks=True, ignore=lambda *_: [".git"]))
        for index, shape in enumerate(shapes):
            suffix = Path(shape.path).suffix
            hosts = (path for path in free_paths if suffix and "/" not in shape.path and path.endswith(suffix))
            path = next((path for path in hosts if suffix != ".ipynb"), f"planted{index}/{shape.path}")
            free_paths = [free_path for free_path in free_paths if free_path != path]
            snippet, credential = shape.instantiate(rng)
            prefix = texts[path] + "\n" if path in texts else ""
            (copy / path).parent.mkdir(parents=True, exist_ok=True)
            (copy / path).write_text(prefix + snippet, encoding="utf-8")
            planted[path] = shape, credential, prefix.count("\n")
        documents = load_corpus(copy).documents
    for path, (shape, credential, first_line) in planted.items():
        if path not in documents:
            yield f"{path} was skipped, so masking was not tested"
        elif is_exposed(credential, masked_text := "\n".join(documents[path].lines[first_line:]), shape.template):
            yield f"{shape.group}, {path}: {masked_text}"


def measure_repository(root: Path, shapes: list[Shape], rng: random.Random, show_lines: bool) -> bool:
    """Print the result for the repository at `root`, and return whether it meets the targets."""
    texts = load_unmasked_texts(root)
    start_time = time.process_time()
    masked_texts = {path: mask_secrets(text, path) for path, text in texts.items()}
    cpu_seconds = time.process_time() - start_time
    changed_lines, broken_paths = [], []
    for path, text in texts.items():
        line_pairs = enumerate(zip(text.split("\n"), masked_texts[path].split("\n"), strict=True), 1)
        changed_lines += [
            f"{path}:{line_number}: {old.strip()[:160]}" for line_number, (old, new) in line_pairs if old != new
        ]
        language = detect_language(path) if text != masked_texts[path] else None
        if language and parse_source(masked_texts[path], language).has_error > parse_source(text, language).has_error:
            broken_paths.append(f"{path} no longer parses")
    line_count = sum(text.count("\n") for text in texts.values())
    exposed_shapes = list(find_exposed_shapes(root, texts, shapes, rng))
    print(
        f"{root.name}: {len(shapes) - len(exposed_shapes)} of {len(shapes)} planted credentials masked; "
        f"{len(changed_lines)} of {line_count:,} other lines changed ({len(changed_lines) / line_count:.3%}); "
        f"{cpu_seconds:.2f} CPU seconds"
    )
    for line in chain(exposed_shapes, broken_paths, changed_lines if show_lines else ()):
        print(f"  {line}")
    return not exposed_shapes and not broken_paths and len(changed_lines) < MAX_CHANGED_LINE_SHARE * line_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("repositories", nargs="+", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--group", help=f"Plant only this group of {SHAPES_FILE.name}.")
    parser.add_argument("--show", action="store_true", help="Print each changed line, unmasked.")
    arguments = parser.parse_args()
    shapes = [shape for shape in load_shapes() if arguments.group in (None, shape.group)]
    rng = random.Random(arguments.seed)
    results = [measure_repository(root.resolve(), shapes, rng, arguments.show) for root in arguments.repositories]
    raise SystemExit(not all(results))


if __name__ == "__main__":
    main()
