"""Tells a credential from an ordinary setting, by its name and by the shape of its value.

Both mistakes do harm: a missed credential leaks, and a masked setting garbles every result that
mentions it. `SHOP_API_KEY` says what it is. `S3_KEY` does not, so there the value decides.
"""

import re
from collections.abc import Iterator
from urllib.parse import unquote

SHORTEST_SECRET = 8
"""Masking anything shorter, such as the key `none` of a local server, would garble plain text."""

_PUBLIC_NAME = re.compile(
    r"(^|_)(public|publishable|pub|site|gpg|cache|partition|sort|shard|row|range|foreign|object"
    r"|idempotency|dedup|deduplication)_?keys?$"
    r"|(^|_)(page|pagination|next|continuation|cursor|sync|resume|start|stop|end|bos|eos|pad|unk"
    r"|sep|mask|prev|previous|skip|delta|change)_?token$"
)
_SECRET_NAME = re.compile(
    r"(passwords?|passwd|passphrase|secret|token|credentials?|authorization|^cookie|_pwd|(^|_)pass"
    r"|(api|access|secret|private|signing|encryption|master|admin|auth|license|subscription)_?keys?"
    r"|secret_key_base)$"
)
_AMBIGUOUS_NAME = re.compile(
    r"keys?$|(^|_)(pat|jwt|sig|salt|cookie|tokens|secrets)$"
    r"|(^|_)(auth|key|token|secret|password)(?![a-z])"
    r"(?!.*_(id|name|file|path|dir|sock|url|arn|address|audience|prefix|version|fingerprint)$)"
)

_SURELY_SECRET_NAME = re.compile(r"(password|passwd|passphrase|api_?key|secret_?key)s?$")
_STOCK_VALUE = re.compile(
    r"postgres(ql)?|password|rabbitmq|minioadmin|localstack|keycloak|clickhouse|changeme|changeit"
    r"|placeholder|undefined|required|optional|disabled|anything|whatever|notneeded|development",
    re.IGNORECASE,
)
_ISSUED = re.compile(
    r"(sk-(proj|ant|or)-|[sr]k_(live|test)_|whsec_|gh[oprsu]_|github_pat_|glpat-|xox[abprs]-)"
    r"[\w-]{8,}|sk-[A-Za-z0-9]{20,}|EAA[A-Za-z0-9]{60,}|-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]+"
)
_WORD = re.compile(
    r"([a-z]{1,15}|[A-Z]{1,15}|[a-z]{0,15}([A-Z][a-z]{2,15})+)\d{0,4}|\d{1,15}|\d+T\d+Z?"
)
_ONE_WORD = re.compile(r"[A-Za-z][a-z]{0,14}|[A-Z]{1,15}|\d{1,15}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_FILE = re.compile(r"[\w.~/=-]*/[\w.-]+\.[a-z][a-z0-9]{1,7}")
_LOCATION = re.compile(
    r"(~?/)?([A-Za-z.][a-z_.-]{2,}|\d{4})/[\w./=-]*|[\w.-]+\.[a-z][a-z0-9]{1,7}|\w+://[^@?]+"
)

_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@|[?&]\w*password=([^&\s]+)")
_URL_USER = re.compile(r"://([^/:@\s]+):?@")
_FIELD = re.compile(r"(?<![\w-])([\w-]+)(?:=|: )((?:Bearer |Basic )?[^&;,\s?]+)")
_JSON_FIELD = re.compile(r'"([\w-]+)"\s*:\s*"([^"\\]+)"')
_SCHEME = re.compile(r"^(Bearer|Basic|Token) +")


def secrets_in_setting(name: str, value: str) -> Iterator[str]:
    """The value of a variable or a header if it is a credential, and any that it holds."""
    items = re.findall(r"[^\s,\"\[\]]+", value) if name.lower().endswith("s") else []
    fields = [*_FIELD.findall(value), *_JSON_FIELD.findall(value)]
    fields += [("key", user) for user in _URL_USER.findall(value)]  # as in a Git URL, or a DSN
    for field, text in [(name, value.strip()), *((name, item) for item in items), *fields]:
        if is_credential(field, text := _SCHEME.sub("", text)):
            yield text
    yield from (password for password in passwords_in(value) if is_credential("password", password))


def is_credential(name: str, value: str) -> bool:
    if len(value) < SHORTEST_SECRET or _FILE.fullmatch(value):
        return False
    if _ONE_WORD.fullmatch(value):  # a guess must not turn every "postgres" into a mask
        return bool(_SURELY_SECRET_NAME.search(_plain(name)) and not _STOCK_VALUE.fullmatch(value))
    if _ISSUED.fullmatch(value):
        return True
    if is_secret_name(name):
        return not value.startswith(("/", "~/", "./")) or _looks_random(value)
    ambiguous = _AMBIGUOUS_NAME.search(_plain(name)) and not _PUBLIC_NAME.search(_plain(name))
    return bool(ambiguous) and _looks_random(value) and not _LOCATION.fullmatch(value)


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(_plain(name)) and not _PUBLIC_NAME.search(_plain(name)))


def passwords_in(url: str) -> list[str]:
    """The passwords in a URL, both percent-encoded and decoded."""
    written = [login or query for login, query in _URL_PASSWORD.findall(url)]
    return list(dict.fromkeys([*map(unquote, written), *written]))


def _plain(name: str) -> str:
    """`shopApiKey`, `Shop-Api-Key` and `SHOP_API_KEY_2` are all `shop_api_key`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower().rstrip("_0123456789")


def _looks_random(value: str) -> bool:
    odd = (piece for piece in re.findall(r"[A-Za-z0-9]+", value) if not _WORD.fullmatch(piece))
    return sum(map(len, odd)) >= SHORTEST_SECRET or bool(_UUID.fullmatch(value))
