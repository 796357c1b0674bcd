"""Finds credentials in text without a grammar: configuration, shell, SQL, XML, prose, and strings and comments."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .names import SensitiveName, Sensitivity, classify_name, is_placeholder, is_random, is_secret_value

MAX_LINE_PREFIX_CHARS = 200
MAX_LINE_SUFFIX_CHARS = 400
_FLAGS = re.ASCII | re.MULTILINE


class Candidate(NamedTuple):
    start: int
    end: int
    context_start: int
    """In a program, the text from here to `end` must be within one string or comment."""


class Rule(NamedTuple):
    pattern: re.Pattern[str]
    """Captures the value in a group whose name starts with `value`."""
    sensitivity: Sensitivity
    keywords: tuple[str, ...] = ()
    """Lowercase. The pattern is tried at the start of each occurrence."""


def _create_rule(pattern: str, sensitivity: Sensitivity, *keywords: str) -> Rule:
    return Rule(re.compile(pattern, _FLAGS), sensitivity, keywords)


_ANY, _COMPLEX, _TOKEN = Sensitivity.PASSWORD, Sensitivity.COMPLEX_PASSWORD, Sensitivity.TOKEN
_QUOTED = (
    r"""(?:[bruNL@]|u8)?(?P<quote>\\?["'`])"""
    r"""(?P<value>(?:''(?=\w)|(?!(?P=quote))(?:\\.|[^\n\\])){4,4000}+)(?P=quote)(?!\w)"""
)
_ARGUMENT = rf"""(?:{_QUOTED}|(?P<value_bare>[^\s"'`;|&<>()\\-][^\s"'`;|&<>()\\]{{3,400}}))"""
_CLOSE = r"""(?:\\?["'])?[\])]?"""
_TYPE = (
    r"(?:\[\d*\]| \{ get;[\w; ]*\}|\??:[ \t]*[&\w\[\] |.<>?]{1,40}?"
    r"|[ \t]+(?i:(?:as )?string|text|n?(?:var)?char2?)(?:\(\w+\))?)"
)
_ASSIGN = r"[ \t]*(?::=|=>|<-|\?=|\|\|=|[=!]==?|[=:])"
_GAP = r"[ \t]*(?:\\?\n[ \t]*)?"

# These apply at the end of a sensitive name.
_NAMED_RULES = (
    _create_rule(rf"(?:{_CLOSE}|{_TYPE}){_ASSIGN}[ \t]*(?:[&!]\S+ +)?{_QUOTED}", _ANY),
    _create_rule(rf"(?:{_CLOSE}|{_TYPE}){_ASSIGN}{_GAP}(?:[(\[]\s*|- +)?{_QUOTED}(?![ \t]*:)", _COMPLEX),
    _create_rule(rf"(?:{_CLOSE}|{_TYPE}){_ASSIGN}[ \t]*(?:new )?[\w.:-]{{1,40}}[( ]{_QUOTED}", _TOKEN),
    _create_rule(rf"{_CLOSE}{_ASSIGN}[ \t]*\w*(?i:md5|sha\d*|crypt|hash|password|string)\({_QUOTED}", _ANY),
    _create_rule(r"""["']: ?(?P<value>\d{6,})\b""", _ANY),
    # A fallback: `ENV["DB_PASSWORD"] || "x"`, `Field(default="x")`, `ENV.fetch("DB_PASSWORD") { "x" }`.
    _create_rule(
        rf"""(?:["']?[\])]{{1,2}}||(?:{_CLOSE}|{_TYPE}){_ASSIGN}[^\n;]{{1,120}}?)"""
        rf"(?:[ \t](?:\|\||\?\?|\?:|or|\{{)|\bdefault[ \t]*[=:(]|ConvertTo-SecureString(?: -String)?)[ \t]*{_QUOTED}",
        _ANY,
    ),
    _create_rule(rf"""["'][ \t]*,[ \t]*(?:value=)?{_QUOTED}""", _COMPLEX),
    _create_rule(rf"(?:\(|[ \t]+(?:is:? +|to +|DEFAULT +)?|\**:\** ){_QUOTED}", _COMPLEX),
    # A directive that ends its line: `#define WIFI_PASSWORD "x"`, Gradle's `storePassword "x"`.
    _create_rule(rf"[ \t]+{_QUOTED};?[ \t]*(?:$|//|/\*|#)", _ANY),
    # A name and its value in adjacent fields: Kubernetes, Spring, .NET, plist and Terraform.
    _create_rule(rf"""["']?,?\s{{1,80}}["']?[Vv]alue["']?[ \t]*[=:][ \t]*{_QUOTED}""", _ANY),
    _create_rule(r"""["']?\n[ \t]+value:[ \t]+(?P<value>[^\s"'|>]\S*)""", _ANY),
    _create_rule(rf"""(?:" \{{|:\n)[^{{}}]{{0,200}}?\n[ \t]+[Dd]efault[ \t]*[=:][ \t]*{_ARGUMENT}""", _ANY),
    _create_rule(
        r"""(?:</\w+(?:-name)?>\s*<[\w-]*(?:value|string)|"?(?: [\w:]+="[^"<>]*")*(?:>\s*<value)?)>"""
        r"\s*(?:<!\[CDATA\[(?P<value_cdata>[^\n]{4,4000}?)\]\]>|(?P<value>[^\s<>][^\n<>]{3,4000}?))\s*</",
        _ANY,
    ),
    # ${DB_PASSWORD:-x} in shell, and PASSWORD=${1:-x}; ${db.password:x} in Spring.
    _create_rule(r"""(?:[=:][ \t]*["']?\$\{[\w.]+)?:[-=]?(?P<value>[^\s{}"'$?+][^\s{}"']{3,400})\}""", _ANY),
    _create_rule(r":[ \t]*(?:!!\w+ +)?[|>][+-]?\n[ \t]+(?P<value>\S+(?:\n[ \t]+[\w+/=]{16,}$)*)$", _ANY),
    _create_rule(r":\n[ \t]*(?:- +)?(?P<value>[^\s:\"']+(?:\n[ \t]*- +[^\s:\"']+$)*)$", _TOKEN),
    _create_rule(
        r"(?:[*`]*[ \t]*\||:?\*\*:?| is:?)[ \t]+`?(?P<value>[^\s`|]{5,200}?[^\s`|.,)])[.,`]?(?=\s|$)", _COMPLEX
    ),
)
_LONG_RUN = re.compile(r"[A-Za-z0-9+/-]{12}")
_LOOKUP = re.compile(r"""(?i:env|get|fetch|define|put|set|property|variable|option|config)\( ?["']\Z""")
_DEFAULT_ARGUMENT = re.compile(rf"""["'], ?{_QUOTED} ?\)""")
_UNQUOTED_VALUE = re.compile(r"""(?P<operator>[ \t]*(?::=|\?=|[=:])[ \t]*|[ \t]+)(?:&\w+ +)?(?=[^\s"'`=|>\[{(])""")
_INLINE_VALUE = re.compile(r"""[^\s"'`;&<>,)}\\]{4,4000}""")
_SHELL_VALUE = re.compile(r"""(?:\\.|[^\s"'`;&|<>()\\]){4,4000}""")
_LINE_VALUE = re.compile(r"[^\n]{4,4000}?(?=[ \t]+[#;]|;?[ \t]*\\?$|[ \t]+[\w.]+=)", _FLAGS)
_LINE_PREFIX = re.compile(r"[ \t]*(?:[#;]+ *)?(?:- +|(?:export|ENV|ARG|set|SetEnv|readonly|local) +)?")
_EXPRESSION = re.compile(r"[$@*&!]?[A-Za-z_][\w.:>?-]*[(\[<].*|[$@]?[A-Za-z_]+\d*(?:(?:\.|::|->)[A-Za-z_]+\d*)+[,;]?")

_COMMAND_LINE = r"""\b(?:[^\n|;&]|\\\n){0,300}?[ \t]["']?"""
_OTHER_ARGUMENT = r"""\s*(?:"[^"\n]*"|'[^'\n]*'|[\w.$]+),"""
# The scanner rejects a token whose length, checksum or entropy is unusual. These prefixes are masked regardless.
_TOKEN_PREFIXES = ("AKIA", "ASIA", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "sk-", "sk_live_",
                   "sk_test_", "rk_live_", "rk_test_", "whsec_", "hf_", "npm_", "pypi-", "xoxa-", "xoxb-", "xoxp-",
                   "xoxr-", "xoxs-", "AIza", "SG.")  # fmt: skip

# These apply at the start of one of their keywords.
_NAMELESS_RULES = (
    *(
        _create_rule(
            rf"\b(?P<value>{re.escape(prefix)}(?=[\w.-]{{0,120}}?(?:[A-Za-z0-9]{{20}}|\d[A-Za-z0-9]{{5}}|[A-Z]{{8}}|[a-z][A-Z]{{2}}))"
            r"[\w.-]{15,400}[\w-])",
            _ANY, prefix.lower(),
        )
        for prefix in _TOKEN_PREFIXES
    ),
    _create_rule(r"(?<![\w-])(?P<value>eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,})", _ANY, "eyj"),
    _create_rule(r"hooks\.slack\.com/services/(?P<value>[\w/]{20,})", _TOKEN, "hooks.slack.com"),
    _create_rule(r"(?<=\d{8}):(?P<value>AA[\w-]{30,})", _ANY, ":aa"),  # A Telegram bot's token.
    _create_rule(r"""://[^\s/:"'<>]{0,200}:(?!\d+/)(?P<value>[^\s"'`<>]{3,200})@(?=[\w\[${/%-])""", _ANY, "://"),
    _create_rule(r"://(?P<value>[\w.~%+=-]{12,400})(?::[\w-]*)?@", _TOKEN, "://"),
    _create_rule(r"(?:(?<=[?&])sig|(?<=[?&-])[Ss]ignature)=(?P<value>[\w%+/=-]{16,})", _TOKEN, "sig=", "signature="),
    _create_rule(r"""(?i:oracle:\w+:|sqlplus +(?:-\w+ +)?)\w+/(?P<value>[^\s"'@]+)@""", _ANY, "oracle:", "sqlplus"),
    _create_rule(r"\w+ (?P<value>[\w.+/~-]{12,}=*)", Sensitivity.KEY, "bearer ", "basic ", "apikey ", "ssws "),
    _create_rule(r"(?:Basic|Bearer) (?P<value>[\w+/]{10,}=*)(?=[\"'`])", _TOKEN, "basic ", "bearer "),
    _create_rule(rf"(?i:IDENTIFIED (?:WITH \w+ )?(?:BY|AS)\s+(?:PASSWORD\s+)?)(?!`){_QUOTED}", _ANY, "identified "),
    _create_rule(r"IDENTIFIED BY (?P<value>[\w#$]{4,})", _ANY, "identified "),
    _create_rule(rf"(?i:PASSWORD(?: FOR \S+ ?=)?) +(?='){_QUOTED}(?=\s*[;,)]|\s+[A-Z]{{4}}|\"|$)", _ANY,
                 "password '", "password for "),
    _create_rule(rf"\w+{_COMMAND_LINE}-p(?:(?P<value_item>[^\s\"']{{4,200}})\"(?=[,\]])|{_ARGUMENT})", _ANY,
                 "mysql", "mariadb"),
    _create_rule(rf"(?:login|mongo\w*| -u| --user\w*){_COMMAND_LINE}-p +{_ARGUMENT}", _COMPLEX,
                 "login ", "mongo", " -u ", " --user"),
    _create_rule(rf"(?:sshpass -p|redis-cli{_COMMAND_LINE}-a|(?:sqlcmd|mosquitto_\w+|ipmitool){_COMMAND_LINE}-P"
                 rf"|ldap\w+{_COMMAND_LINE}-w|-pass(?:in|out)? pass:) *{_ARGUMENT}", _ANY,
                 "sshpass", "redis-cli", "sqlcmd", "mosquitto_", "ipmitool", "ldap", "-pass"),
    _create_rule(r""" (?:-u|--user|--auth)[ =]?["']?[\w.@-]+:(?!\d+\s)(?P<value>[^\s"'`;|]{4,200})""", _COMPLEX,
                 " -u ", " --user", " --auth"),
    _create_rule(rf"""curl{_COMMAND_LINE}(?:-u|--user) ?["']?[\w.@-]+:(?P<value>[^\s"'`;|]{{4,200}})""", _ANY, "curl "),
    _create_rule(r"""echo +["']?(?:\w+:)?(?P<value>[^\s"'|]{4,400})["']? *\|[^\n]*(?:passw|sudo -S)""", _ANY, "echo "),
    _create_rule(rf"(?:htpasswd -\w*b\w* \S+|rabbitmqctl (?:add_user|change_password)) \S+ {_ARGUMENT}", _ANY,
                 "htpasswd", "rabbitmqctl"),
    _create_rule(rf"(?:ConvertTo-SecureString(?: -String)? +|Secret(?:Str|Bytes)\(|cookieParser\(){_QUOTED}", _ANY,
                 "convertto-securestring", "secretstr(", "secretbytes(", "cookieparser("),
    _create_rule(rf"jwt\.(?:sign|verify|encode|decode)\((?:\s*\{{[^{{}}]*\}},|{_OTHER_ARGUMENT})\s*{_QUOTED}", _ANY,
                 "jwt."),
    # A user name and then a password: `auth=("ci", "x")`, `smtp.login(user, "x")`, `open(db, "root", "x")`.
    _create_rule(
        rf"(?i:auth(?:enticate|entication)?|log[io]n|credentials?|connect(?:ion)?|bind_s)(?: ?= ?)?\("
        rf"(?:{_OTHER_ARGUMENT}){{1,3}}?\s*(?:Some\()?{_QUOTED}(?=\s*\)|\.toCharArray|,\s*(?:host|\"[\w.]+\"\)))",
        _COMPLEX, "auth", "login", "logon", "credential", "connect(", "connection(", "bind_s",
    ),
    _create_rule(rf"""(?<=["'])\w+["'],\s*{_QUOTED}(?=\s*[,)])""", _COMPLEX,
                 *(user + quote + "," for user in ("root", "admin", "postgres") for quote in "\"'")),
    _create_rule(r"\$(?:2[aby]\$\d\d|apr1|[156]|argon2id?)\$(?P<value>[\w./$=,+]{20,})", _TOKEN,
                 "$2a$", "$2b$", "$2y$", "$apr1$", "$1$", "$5$", "$6$", "$argon2"),
)  # fmt: skip
_RULES_BY_KEYWORD = {
    keyword: [rule for rule in _NAMELESS_RULES if keyword in rule.keywords]
    for keyword in {keyword for rule in _NAMELESS_RULES for keyword in rule.keywords}
}
# A random token on the same line as one of these is masked at any position.
_AUTHENTICATION_WORDS = ("jwt", "login", "hmac", "crypt", "cipher", "bearer", "fernet", "credential", "cookiestore",
                         "keystore")  # fmt: skip
PATTERN_KEYWORDS = (*_RULES_BY_KEYWORD, *_AUTHENTICATION_WORDS, "-----begin ", "insert into", "kind: secret", "@tcp(")

# Between the lines of a key are only line breaks, string syntax, comment markers and encryption headers.
_KEY_HEADER = re.compile(r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----")
_KEY_LINE = re.compile(
    r"""(?:\\[rn]|\b[bru](?=["'])|(?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]*|[\s"'`,.#*>\\]|\+\s|//[/!]?\s){0,200}+"""
    r"(?P<value>[A-Za-z0-9+/=]+)"
)
_NEARBY_VALUE = re.compile(
    r"""(?<=["'`])[^\s"'`\\]{8,200}(?=["'`])|(?<=[\s=])[\w+/-]{16,200}=*(?=[`,.]?(?:\s|$))""", _FLAGS
)
_TABLE_BODY = re.compile(r"[^\n]{0,400}\n[ |:-]+\n(?P<rows>(?:\|.*\n?)+)")
_GO_DSN = re.compile(r"""\w:(?P<value>[^\s"'`]{4,200})\Z""")
_YAML_DOCUMENT = re.compile(r"(?:^(?!---).*\n?)+", _FLAGS)
_JSON_VALUE = re.compile(r'": ?"(?P<value>(?:\\.|[^"\\\n])+)"')
_INSERT = re.compile(r"INSERT\s+INTO\s+\S+\s*\((?P<columns>[^()]{1,2000})\)\s*VALUES\s*", re.IGNORECASE)
_SQL_VALUE = r"(?:'(?:''|[^'])*+'|\((?:'[^']*'|[^()'])*+\)|[^,()'])++"
_SQL_ROW = re.compile(rf"[\s,]*\((?P<values>{_SQL_VALUE}(?:,{_SQL_VALUE})*+)\)")
_SECRET_DATA = re.compile(r"^(?:stringData|data):\n(?:[ \t]+.*\n?)+", _FLAGS)
_DATA_VALUE = re.compile(
    r"""^[ \t]*+(?:export +|- +)?+(?:["']?[\w.-]+["']?(?:[ \t]*=(?![=\n]|$)[ \t]*|:[ \t]+))?+"""
    r"""(?![#\[{}\]]|[\w."'-]+:( [{\[|>-]*)?$)"""
    r"""(?P<quote>["']?)(?P<value>\S[^\n]*?)(?P=quote),?[ \t]*$""",
    _FLAGS,
)


def find_named_values(text: str, name: SensitiveName, file_format: str) -> Iterator[Candidate]:
    """Yield the credentials that follow `name`. `file_format` decides how an unquoted value is read."""
    if name.sensitivity == Sensitivity.KEY and not _LONG_RUN.search(text, name.end, name.end + MAX_LINE_PREFIX_CHARS):
        return
    for rule in _NAMED_RULES:
        if match := rule.pattern.match(text, name.end):
            start, end = _get_value_span(match)
            for part in re.finditer(r"[^\s-]\S*" if "\n" in text[start:end] else r".+", text[start:end]):
                if is_secret_value(part[0], min(name.sensitivity, rule.sensitivity), name.text):
                    yield Candidate(start + part.start(), start + part.end(), name.start)
    if (default := _DEFAULT_ARGUMENT.match(text, name.end)) and _LOOKUP.search(text, name.start - 40, name.start):
        start, end = _get_value_span(default)
        if is_secret_value(text[start:end], name.sensitivity, name.text):
            yield Candidate(start, end, name.start)
    yield from _find_unquoted_value(text, name, file_format)
    if name.sensitivity >= _TOKEN:
        yield from _find_nearby_values(text, name.start, name.end, name.sensitivity >= _COMPLEX)
    if text[max(0, name.start - 20) : name.start].rstrip("* ").endswith("|"):
        yield from _find_table_column(text, name)


def find_nameless_values(text: str, keyword_offsets: dict[str, list[int]]) -> Iterator[Candidate]:
    """Yield the credentials identified by their prefix, or their position in a URL, a command, a call or a key.

    `keyword_offsets` has the occurrences of `PATTERN_KEYWORDS`.
    """
    for keyword, offsets in keyword_offsets.items():
        for offset in offsets:
            for rule in _RULES_BY_KEYWORD.get(keyword, ()):
                yield from _match_rule(text, offset, rule)
            if keyword in _AUTHENTICATION_WORDS:
                yield from _find_nearby_values(text, offset, offset + len(keyword), keyword in ("login", "keystore"))
            elif keyword == "-----begin " and (header := _KEY_HEADER.match(text, offset)):
                yield from _find_key_material(text, header.end())
            elif keyword == "@tcp(" and (user_info := _GO_DSN.search(text, max(0, offset - 200), offset)):
                if is_secret_value(user_info["value"], _ANY):
                    yield Candidate(*user_info.span("value"), user_info.start())
            elif keyword == "insert into" and (statement := _INSERT.match(text, offset)):
                yield from _find_inserted_values(text, statement)
    for document in _YAML_DOCUMENT.finditer(text) if "kind: secret" in keyword_offsets else ():
        if re.search(r"^kind: Secret$", document[0], _FLAGS):
            for block in _SECRET_DATA.finditer(text, *document.span()):
                yield from find_data_values(text, *block.span(), _ANY if block[0].startswith("data") else _COMPLEX)


def find_data_values(text: str, start: int, end: int, sensitivity: Sensitivity = _ANY) -> Iterator[Candidate]:
    """Yield the value on each line of `text[start:end]`, a region that stores nothing but credentials."""
    is_json = text[start:end].lstrip().startswith("{")
    for match in (_JSON_VALUE if is_json else _DATA_VALUE).finditer(text, start, end):
        if is_secret_value(match["value"], sensitivity) or is_secret_value(match["value"].rpartition(" ")[2], _COMPLEX):
            yield Candidate(*match.span("value"), match.start())


def _match_rule(text: str, offset: int, rule: Rule) -> Iterator[Candidate]:
    if match := rule.pattern.match(text, offset):
        start, end = _get_value_span(match)
        if is_secret_value(text[start:end], rule.sensitivity):
            yield Candidate(start, end, start)


def _get_value_span(match: re.Match[str]) -> tuple[int, int]:
    return next(match.span(group) for group, value in match.groupdict().items() if value and group.startswith("value"))


def _find_unquoted_value(text: str, name: SensitiveName, file_format: str) -> Iterator[Candidate]:
    if not (separator := _UNQUOTED_VALUE.match(text, name.end)):
        return
    prefix = text[max(0, name.start - MAX_LINE_PREFIX_CHARS) : name.start].rpartition("\n")[2]
    operator, is_option = separator["operator"], name.text.startswith("-")
    starts_line = _LINE_PREFIX.fullmatch(prefix) is not None
    is_config_entry = starts_line and file_format in ("config", "shell")
    if operator.isspace() and not (is_option or is_config_entry or "machine " in prefix):
        return
    if prefix.endswith(("${", "/")) and operator == ":":  # A shell default, or the user info of a URL.
        return
    pattern = _SHELL_VALUE if file_format == "shell" else _LINE_VALUE if is_config_entry else _INLINE_VALUE
    if not (value := pattern.match(text, separator.end())):
        return
    # Elsewhere an unquoted word may be a variable or prose, except in a connection string or an environment.
    has_adjacent_pair = re.search(r"(?:=[^\s,]*[ ;&]|\?)$", prefix) or re.match(
        r"[ ;&][\w ]+=", text[value.end() :][:40]
    )
    is_literal = operator == "=" and (has_adjacent_pair or is_option or name.text.isupper())
    is_literal = is_literal or (file_format in ("config", "shell") and not operator.isspace() and "#" not in prefix)
    is_literal = is_literal or (is_config_entry and "#" not in prefix and " " not in value[0])
    if file_format not in ("config", "shell") and _EXPRESSION.fullmatch(value[0]):
        return
    if file_format == "code" and not is_literal and not is_random(value[0]):
        return
    if is_secret_value(value[0], min(name.sensitivity, _ANY if is_literal else _COMPLEX), name.text):
        yield Candidate(*value.span(), name.start)


def _find_nearby_values(text: str, start: int, end: int, includes_passwords: bool) -> Iterator[Candidate]:
    """Yield the values on the line of `text[start:end]` that look like a credential in any position."""
    line_start = max(text.rfind("\n", max(0, start - MAX_LINE_PREFIX_CHARS), start), start - MAX_LINE_PREFIX_CHARS, 0)
    line_end = end + len(text[end : end + MAX_LINE_SUFFIX_CHARS].partition("\n")[0])
    for match in _NEARBY_VALUE.finditer(text, line_start, line_end):
        value = match[0]
        if not re.search(r"[\d!@#$%^&*]|(?:[a-z][A-Z]{2}.*|[A-Z][a-z][A-Z].*){2}", value) or is_placeholder(value):
            continue
        is_token = re.fullmatch(r"[\w+/-]{16,}=*", value) and re.search(r"[A-Za-z0-9]{12}", value) and is_random(value)
        is_password = includes_passwords and re.fullmatch(r"(?=.*[A-Z])(?=.*[a-z]{2})[A-Za-z0-9!@#$%^&*]+", value)
        is_password = is_password and re.search(r"[!@#$%^&*]|\d\d$", value) and not classify_name(value)
        if (is_token and not value.isdigit()) or is_password:
            yield Candidate(*match.span(), match.start())


def _find_table_column(text: str, name: SensitiveName) -> Iterator[Candidate]:
    """Yield the cells below `name`, if it is a heading of a Markdown table."""
    if table := _TABLE_BODY.match(text, name.end):
        column_index = text.count("|", text.rfind("\n", 0, name.start) + 1, name.start)
        cell = re.compile(rf"^(?:[^|\n]*\|){{{column_index}}} *`?([^\s|`]+)`? *\|", _FLAGS)
        for match in cell.finditer(text, *table.span("rows")):
            if is_secret_value(match[1], min(name.sensitivity, _COMPLEX), name.text):
                yield Candidate(*match.span(1), match.start(1))


def _find_key_material(text: str, offset: int) -> Iterator[Candidate]:
    """Yield the base64 lines that directly follow a private key's header, which ends at `offset`."""
    is_first = True
    while line := _KEY_LINE.match(text, offset):
        is_full_line = len(line["value"]) >= 16 and (is_random(line["value"]) or len(line["value"]) >= 60)
        is_last_line = not is_first and re.match(r"(?:\\[rn]|\W|[bru]|=\w{4}){0,80}?-----END", text[line.end() :][:200])
        if not is_full_line and not is_last_line:
            return
        yield Candidate(*line.span("value"), line.start("value"))
        offset, is_first = line.end(), False


def _find_inserted_values(text: str, statement: re.Match[str]) -> Iterator[Candidate]:
    """Yield the values that an SQL INSERT `statement` puts in sensitive columns."""
    columns, offset = statement["columns"].split(","), statement.end()
    while any(map(classify_name, columns)) and (row := _SQL_ROW.match(text, offset)):
        offset = row.end()
        for column, value in zip(columns, re.compile(_SQL_VALUE).finditer(text, *row.span("values")), strict=False):
            literal = re.compile(r"'((?:''|[^'\n])+)'").search(text, *value.span())
            if literal and is_secret_value(literal[1], classify_name(column), column):
                yield Candidate(*literal.span(1), literal.start(1))
