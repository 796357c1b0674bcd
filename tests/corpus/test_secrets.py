"""Credentials are generated at run time, so that no token-like literal is committed."""

import ast
import configparser
import json
import random
import socket
import subprocess
import tomllib
from pathlib import PurePosixPath
from xml.etree import ElementTree

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st
from support.projects import write_files

from benchmarks.secret_masking import Shape, generate_credential, is_exposed, load_shapes, measure_repository
from studyhall.corpus.documents import load_corpus
from studyhall.corpus.secrets.masking import MASK, contains_mask, mask_secrets
from studyhall.corpus.symbols.index import SymbolIndex
from studyhall.corpus.symbols.languages import detect_language, parse_source
from studyhall.datagen.facts.extractors import FactExtractor

SHAPES = load_shapes()
KEY_HEADER, KEY_FOOTER = (f"-----{boundary} RSA PRIVATE KEY-----" for boundary in ("BEGIN", "END"))
PARSERS = {
    ".py": ast.parse,
    ".json": json.loads,
    ".toml": tomllib.loads,
    ".yml": lambda text: list(yaml.safe_load_all(text)),
    ".yaml": lambda text: list(yaml.safe_load_all(text)),
    ".xml": lambda text: ElementTree.fromstring(f'<root xmlns:wsse="urn:a">{text}</root>'),
    ".ini": lambda text: configparser.RawConfigParser().read_string(text),
    ".sh": lambda text: subprocess.run(["bash", "-n"], input=text, text=True, check=True),
}


def test_every_injected_credential_is_masked_in_place(tmp_path):
    rng = random.Random(0)
    cases = {f"d{index}/{shape.path}": (shape, *shape.instantiate(rng)) for index, shape in enumerate(SHAPES)}
    documents = load_corpus(write_files(tmp_path, {path: text for path, (_, text, _) in cases.items()})).documents
    for path, (shape, text, credential) in cases.items():
        masked_text, suffix = documents[path].text, PurePosixPath(path).suffix
        assert contains_mask(masked_text), path
        assert not is_exposed(credential, masked_text, shape.template), path
        assert mask_secrets(masked_text, path) == masked_text
        if suffix != ".ipynb":
            assert masked_text.count("\n") == text.count("\n")
        if suffix in PARSERS:
            PARSERS[suffix](masked_text)
        elif language := detect_language(path):
            assert parse_source(masked_text, language).has_error == parse_source(text, language).has_error, masked_text


@pytest.mark.parametrize(
    ("path", "template", "expected"),
    [
        ("a.py", "# é\nDB_PASS = '@'  # prod\n", "# é\nDB_PASS = '<masked>'  # prod\n"),
        ("a.py", 'dsn = f"host={host} password=@ port=1"', 'dsn = f"host={host} password=<masked> port=1"'),
        ("a.sh", "PGPASSWORD=@ psql -h db", 'PGPASSWORD="<masked>" psql -h db'),
        ("a.xml", "<password>@</password>", "<password>&lt;masked&gt;</password>"),
        ("a.tsx", "const a = <p>password=@ </p>;", "const a = <p>password=&lt;masked&gt; </p>;"),
        ("a.yml", "db: {user: app, password: @, host: x}", "db: {user: app, password: <masked>, host: x}"),
        ("", "Open redis://:@\0cache/0.\ud800", "Open redis://:<masked>@cache/0.\ud800"),
    ],
)
def test_only_the_value_is_replaced(path, template, expected):
    text = template.replace("@", generate_credential("random", random.Random(1))).replace("\0", "@")
    assert mask_secrets(text, path) == expected


@pytest.mark.parametrize("passphrase", ["purple-monkey-dishwasher", "rainyseptemberwalk"])
@pytest.mark.parametrize(
    ("path", "template"),
    [
        ("mail.py", 'smtp.login("bob@corp.example", "VALUE")'),
        ("settings.py", 'key = SecretStr("VALUE")'),
        ("auth.js", 'jwt.sign({ id: 1 }, "VALUE");'),
        ("app.js", 'app.use(cookieParser("VALUE"));'),
        ("setup.ps1", '$p = ConvertTo-SecureString "VALUE" -AsPlainText'),
        ("values.yaml", "password: >-\n  VALUE"),
        ("main.tf", 'variable "db_password" {\n  default = "VALUE"\n}'),
        ("app.toml", 'api-key = "VALUE"'),
    ],
)
def test_a_passphrase_without_digits_is_masked(path, template, passphrase):
    assert mask_secrets(template.replace("VALUE", passphrase), path) == template.replace("VALUE", "<masked>")


ORDINARY_TEXTS = {
    "a.py": [
        f'HEADER = "{KEY_HEADER}"\n\n\nclass CertificateLoaderWithLongName(dict):\n    FOOTER = "{KEY_FOOTER}"',
        'api_key = os.environ["API_KEY"]',
        'password = getpass("Password: ")',
        'password = request.form.get("password", "")',
        'password = vault.get_secret("prod/db")',
        "connect(user=user, password=password2, token=next(stream))",
        'PASSWORD_FILE = "/run/secrets/db"',
        'fields = ["username", "password", "email"]',
        'pad_token, eos_token, key = "[PAD]", "<|im_end|>", "model.layers.0.self_attn.q_proj"',
        'url = f"postgres://{user}:{password}@{host}/db"',
        'errors = {"password": "This field is required."}',
        'def login(password):\n    """Log in.\n\n    password: the secret of the account\n    """',
        'run_pass("constant_folding", pass_name="dead_code2")',
        'commit = "0123456789abcdef0123456789abcdef01234567"',
        'PASSWORD_HASHERS = ["django.contrib.auth.hashers.PBKDF2SHA1PasswordHasher"]',
    ],
    "a.ts": [
        "const schema = z.object({ password: z.string().min(8), token: z.string() });",
        "interface Login { password: string; apiKey?: string }",
        "if (typeof password === 'string') headers.Authorization = `Bearer ${token}`;",
        "fetch(url, { credentials: 'same-origin' });",
    ],
    "A.java": [
        'class A { Object c = Cipher.getInstance("AES/CBC/PKCS5Padding"); }',
        'class A { Object f = SecretKeyFactory.getInstance("PBKDF2WithHmacSHA256"); }',
        'class A { static final String PASSWORD = "javax.persistence.jdbc.password"; }',
    ],
    "a.go": ['type User struct { Password string `json:"password,omitempty"` }'],
    "a.rb": ["user.password = params[:password]", "validates :password, length: { minimum: 8 }"],
    "a.c": ["password = buffer2;", "token = lexer->next;"],
    "a.md": ["```ts\npassword: z.string()\n```", "Password: required for login.", "Set `password=...` first."],
    "a.php": ['<x-form :password="$model->password()">'],
    "a.vue": ["password: z.string(),"],
    "a.html": ['<input type="password" name="current_password" id="form-password">'],
    "a.yml": [
        "password: ${{ secrets.DB_PASSWORD }}",
        "password:\n  type: string",
        "id-token: write\nsecrets: inherit",
        "secretName: tls-2024",
        "uses: docker/login-action@0123456789abcdef0123456789abcdef01234567",
        "password: !vault |\n  $ANSIBLE_VAULT;1.1;AES256",
    ],
    "a.sh": ['PASSWORD="$1"', "export TOKEN=$(cat /run/token)", "mysql -u root -p shop", "docker run -u 1000:1000 app"],
    "a.sql": ["CREATE TABLE users (password VARCHAR(255) NOT NULL);", "UPDATE users SET password = :password;"],
    "locales/de.json": ['{"password": "Passwort"}'],
    "secrets/kustomization.yaml": ["apiVersion: v1\nresources:\n  - sealed.yaml\nnamespace: shop"],
    "secrets/loader.py": ["name = 'loader'"],
    "secrets/README.md": ["Put one file here for each service."],
}


@pytest.mark.parametrize(("path", "text"), [(path, text) for path, texts in ORDINARY_TEXTS.items() for text in texts])
def test_ordinary_text_is_unchanged(path, text):
    assert mask_secrets(text + "\n", path) == text + "\n"


@pytest.mark.parametrize("line_format", ["{}", "    b'{}\\n'", '    "{}\\n" +', "# {}"])
def test_a_private_key_is_masked_up_to_its_footer(line_format):
    rng = random.Random(2)
    key_lines = [generate_credential("pem", rng), generate_credential("pem", rng), "Zx9Qw8=="]
    lines = [line_format.format(line) for line in (KEY_HEADER, *key_lines, KEY_FOOTER)] + ["AnotherLongIdentifierName"]
    expected = [line_format.format(line) for line in (KEY_HEADER, MASK, MASK, MASK, KEY_FOOTER)] + lines[-1:]
    assert mask_secrets("\n".join(lines), "key.txt").split("\n") == expected


@given(st.text(st.characters(min_codepoint=33, max_codepoint=126), max_size=12), st.integers())
@example(".html", 0)
@example("...", 0)
@example("://", 0)
def test_any_python_password_is_masked_and_the_program_keeps_its_structure(suffix, seed):
    password = generate_credential("random", random.Random(seed)) + suffix
    masked_text = mask_secrets(f"connect(password={password!r}, port=1)\n", "a.py")
    assert ast.dump(ast.parse(masked_text)) == ast.dump(ast.parse(f"connect(password={MASK!r}, port=1)"))


@given(st.lists(st.sampled_from([shape for shape in SHAPES if shape.path.endswith(".py")]), max_size=6), st.randoms())
def test_concatenated_and_truncated_programs_keep_their_line_count(shapes, rng):
    text = "".join(shape.instantiate(random.Random(0))[0] for shape in shapes)
    ast.parse(mask_secrets(text, "a.py"))
    truncated_text = text[rng.randint(0, len(text)) :]
    for path in ("a.py", "a.go", "a.sh", "a.xml", "a.yml", "a.md", "secrets/a"):
        assert mask_secrets(truncated_text, path).count("\n") == truncated_text.count("\n")


def test_a_masked_value_yields_no_fact_and_masking_opens_no_connection(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    token = generate_credential("shopify", random.Random(3))
    source = f'SHOP = "{token}"\n\n\ndef open_shop(retries=3, shop="{token}"):\n    return shop\n'
    index = SymbolIndex(load_corpus(write_files(tmp_path, {"shop.py": source})))
    facts = [
        fact for symbol in index.symbols for fact in FactExtractor(index).extract_facts(symbol, ["default", "constant"])
    ]
    assert [fact.ground_truth.answer for fact in facts] == ["3"]


def test_the_benchmark_reports_an_exposed_credential(tmp_path, capsys):
    root = write_files(tmp_path / "app", {"app.py": "count = 1\n"})
    masked_shape, exposed_shape = (Shape("test", "a.py", f"{name} = '<<word>>'") for name in ("password", "colour"))
    assert measure_repository(root, [masked_shape], random.Random(0), show_lines=False)
    assert not measure_repository(root, [masked_shape, exposed_shape], random.Random(0), show_lines=False)
    assert "1 of 2 planted credentials masked" in capsys.readouterr().out
