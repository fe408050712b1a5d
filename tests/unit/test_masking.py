"""Which values count as secrets, and in which spellings they are masked."""

import base64
import html
import os
import re
from urllib.parse import quote

import pytest

from roundsman.runtime.scrubbing import MASK, Scrubber
from roundsman.runtime.settings import Settings

ORDINARY = """
S3_KEY=exports/latest.csv
S3_KEY=exports/3f2a9c1e7b4d/part-0001.parquet
S3_KEY=exports/2027/01/3f2a9c1e7b4d
PARTITION_KEY=customer_id
PARTITION_KEY=3f2a9c1e-7b4d-4e8a-9c21-5d6e7f8a9b0c
SORT_KEY=created_at
CACHE_KEY=build-9f86d081884c7d659a2feaa0c55ad015
PRIMARY_KEY=orderLineNumber
HASH_KEY=tenant_id
ROUTING_KEY=orders.created.v2
REDIS_KEY=shop:orders:pending
ITEM_KEY=USER#12345678
JIRA_PROJECT_KEY=PLATFORM-2027
EXPORT_KEY=report_20270101T120000Z
LABEL_KEY=app.kubernetes.io/name
IDEMPOTENCY_KEY=3f2a9c1e-7b4d-4e8a-9c21-5d6e7f8a9b0c
GPG_KEY=A035C8C19219BA821ECEA86B64E628F8D684696D
PUBLIC_KEY=MCowBQYDK2VwAyEAGb9ECWmEzf6FQbrBZ9w7
STRIPE_PUBLISHABLE_KEY=pk_live_4eC39HqLyjWDarjtT1zd
PAGE_TOKEN=CiAKGjBpNDd2Nmp2Zml2cXRwYjBpOXA
NEXT_PAGE_TOKEN=page_2_of_10
CONTINUATION_TOKEN=1ueGcxLPRx1Tr
EOS_TOKEN=<|end_of_text|>
MAX_TOKENS=128000000
TOKEN_URL=https://auth.example.com/oauth2/token
SECRET_NAME=prod/shop/db-7x9k2m4q
DB_PASSWORD_FILE=/run/secrets/db_password
SSH_PRIVATE_KEY=~/.ssh/id_ed25519
TLS_PRIVATE_KEY=certs/server.pem
GOOGLE_APPLICATION_CREDENTIALS=/etc/shop/account-3f2a9c1e7b4d.json
POSTGRES_PASSWORD=postgres
KMS_KEY_ID=3f2a9c1e-7b4d-4e8a-9c21-5d6e7f8a9b0c
S3_KEY=backup-3f2a9c1e7b4d.tar.gz
S3_KEY=2027/01/3f2a9c1e7b4d
SESSION_COOKIE=shop_session
AUTH_DOMAIN=dev-8x7k2m9q1z.auth0.com
AUTH_ISSUER=https://dev-8x7k2m9q1z.auth0.com/
TOKEN_ADDRESS=0x9f86d081884c7d659a2feaa0c55ad015
DELTA_TOKEN=1ueGcxLPRx1Tr
MONKEY=see_no_evil
PROXY_BYPASS=internal.example.com
OLDPWD=/srv/3f2a9c1e7b4d
GIT_COMMIT=9f86d081884c7d659a2feaa0c55ad015a3bf4f1b
REPORT_URL=https://example.com/report?sort_key=created_at&page_token=CiAKGjBpNDd2
"""
SECRET = """
SHOP_API_KEY=shop-7c1e5b9d3a
SHOP_API_KEY=plain-words-only
SHOP_APIKEY=plain-words-only
DB_PASSWORD=correct_horse_battery
DB_PASSWORD=xKqPmZvTbR
DB_PASSWORD=Summer2027!
DB_PASS=hunter2hunter2
PGPASSWORD=hunter2hunter2
MYSQL_PWD=hunter2hunter2
GITHUB_TOKEN=ghp_16C7e42F292c6912E7710c838347
SHOP_TOKEN=not-very-random
AWS_SECRET_ACCESS_KEY=wJalrXUtnFEMI/K7MDENG/bPxRfiCYzq8Lm2Vt
AWS_SECRET_ACCESS_KEY=/JalrXUtnFEMI/K7MDENG/bPxRfiCYzq8Lm2Vt
STRIPE_KEY=sk_live_4eC39HqLyjWDarjtT1zd
STRIPE_KEY=sk_live_abcdefgh
STRIPE=sk_live_4eC39HqLyjWDarjtT1zd
MAILER_KEY=9f86d081884c7d659a2feaa0c55ad015
MAILER_KEY=3f2a9c1e-7b4d-4e8a-9c21-5d6e7f8a9b0c
COSMOS_PRIMARY_KEY=C2y6yDjf5/R+ob0N8A7Cgv30VRDJIWEHLM+4QDU5DE2n==
SECRET_KEY_BASE=9f86d081884c7d659a2feaa0c55ad015
OPENAI_API_KEY_2=9f86d081884c7d659a2feaa0c55ad015
SHOP_TOKEN_PROD=9f86d081884c7d659a2feaa0c55ad015
SHOP_COOKIE=sid=9f86d081884c7d659a2feaa0c55ad015
CLIENT_SECRET=open-sesame-now
SERVICE_JWT=eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.dBjftJeZ4CVPmB92K27u
"""
INSIDE = [
    ("postgres://shop:p%40ss-w0rd@db/shop", "p@ss-w0rd"),
    ("postgres://shop:p%40ss!w0rd@db/shop", "p%40ss!w0rd"),
    ("https://example.com/feed?api_key=7c1e5b9d3a&page=2", "7c1e5b9d3a"),
    ("Server=db;User Id=shop;Password=hunter2hunter2;", "hunter2hunter2"),
    ("X-Team: shop\nAuthorization: Bearer 7c1e5b9d3a4f", "7c1e5b9d3a4f"),
]
KEY = "sk-7c1e?>~5b9d/3a<&'ÿ"


@pytest.fixture
def masking_with(monkeypatch):
    def build(**variables):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", variables)
            return Settings().scrubber.text

    return build


@pytest.mark.parametrize("line", ORDINARY.split())
def test_an_ordinary_setting_is_left_alone(masking_with, line):
    name, value = line.split("=", 1)
    assert masking_with(**{name: value})(value) == value


@pytest.mark.parametrize("line", SECRET.split())
def test_a_credential_is_masked(masking_with, line):
    name, value = line.split("=", 1)
    assert masking_with(**{name: value})(f"got {value}.") == f"got {MASK}."


@pytest.mark.parametrize(("value", "secret"), INSIDE)
def test_a_credential_inside_a_setting_is_masked(masking_with, value, secret):
    assert masking_with(SHOP=value)(secret) == MASK


def test_a_variable_that_is_named_as_secret_is_masked_whatever_it_holds(masking_with):
    mask = masking_with(ROUNDSMAN_SECRET_ENV="PIN, SORT_KEY", PIN="4815", SORT_KEY="sunshine")
    assert mask("4815 sunshine") == f"{MASK} {MASK}"


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("before", ["", "a:", "ab:", "abc:"])
@pytest.mark.parametrize("after", ["", ":", ":x", ":xy"])
def test_a_secret_is_masked_at_every_base64_alignment(encode, before, after):
    for secret in (KEY, KEY + "1", KEY + "12"):
        padded = encode(f"{before}{secret}{after}".encode()).decode()
        for written in (padded, padded.rstrip("=")):
            start, end = Scrubber([secret]).text(written).split(MASK)
            # A character stays only if it holds bits of the text around the secret.
            assert len(start) == -(-len(before) * 4 // 3)
            assert len(end.rstrip("=")) <= (len(after) * 4 // 3 + 2 if after else 0)


@pytest.mark.parametrize(
    "written",
    [
        KEY.encode().hex(),
        KEY.encode().hex().upper(),
        html.escape(KEY),
        html.escape(KEY, quote=False),
        html.escape(KEY).replace("&#x27;", "&#39;"),
        quote(KEY),
        re.sub("%..", lambda escape: escape[0].lower(), quote(KEY, safe="")),
    ],
)
def test_other_common_spellings_are_masked(written):
    assert Scrubber([KEY]).text(f"({written})") == f"({MASK})"


def test_masking_drops_no_field():
    row = {"first-secret": 1, MASK: 2, "other-secret": 3, "pin": 48151623, "count": 4}
    masked = Scrubber(["first-secret", "other-secret", "48151623"]).json(row)
    assert list(masked.values()) == [1, 2, 3, MASK, 4]
    assert "secret" not in str(masked)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SMTP_PASSWORD", "{}"),
        ("API_KEYS", "a8Fj29dKs0Qm3xZp,{}7Lw1"),
        ("GIT_URL", "https://{}9Qm3xZ7@git.example.com/shop"),
        ("APP_CONFIG", '{{"region": "north", "api_key": "{}"}}'),
    ],
)
def test_so_is_a_plain_password_and_one_in_a_list_a_url_or_json(masking_with, name, value):
    value = value.format(secret := "qzkvmwhtrplxnbd")
    assert secret not in masking_with(**{name: value})(value.split(",")[-1])
