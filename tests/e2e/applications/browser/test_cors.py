"""Which origins may call the API."""

import pytest
from fastapi.testclient import TestClient

from roundsman import SetupError
from roundsman.runtime.settings import Settings
from roundsman_dispatcher.api.app import build_app

ALLOWS = "access-control-allow-origin"
SHOP = "https://shop.example"


def test_origins_are_read_as_a_browser_would_send_them(monkeypatch):
    written = (
        "HTTPS://Shop.Example:443/, http://localhost:8000,http://[::1]:80,https://bücher.example,"
    )
    monkeypatch.setenv("ROUNDSMAN_CORS_ORIGINS", written)
    assert Settings.load().cors_origins.split(",") == [
        SHOP,
        "http://localhost:8000",
        "http://[::1]",
        "https://xn--bcher-kva.example",
    ]


@pytest.mark.parametrize(
    "origin",
    [
        *("*", "null", "shop.example", "https://*.example", "ftp://shop.example", "https://"),
        *(f"{SHOP}/chat", f"{SHOP}:99999", f"{SHOP} {SHOP}", f'["{SHOP}"]', "https://a:pw@b"),
    ],
)
def test_what_is_no_origin_is_refused(monkeypatch, origin):
    monkeypatch.setenv("ROUNDSMAN_CORS_ORIGINS", f"{SHOP},{origin}")
    with pytest.raises(SetupError, match=r"ROUNDSMAN_CORS_ORIGINS .* is not an origin") as raised:
        Settings.load()
    assert "pw" not in str(raised.value)


@pytest.mark.parametrize(("named", "allowed"), [("", None), (SHOP, SHOP)])
def test_it_is_off_until_named_and_then_covers_even_a_crash(named, allowed):
    with TestClient(build_app(None, None, named), raise_server_exceptions=False) as http:
        response = http.get("/v1/runs", headers={"Origin": SHOP, "Authorization": "Bearer x"})
    assert (response.status_code, response.headers.get(ALLOWS)) == (500, allowed)


def test_it_covers_the_api_alone_and_for_named_origins_alone(site, shop):
    with site.caller(None) as page:
        for path in ("/v1/runs", "/v1/nothing"):
            assert page.get(path, headers={"Origin": shop.origin}).headers[ALLOWS] == shop.origin
            assert ALLOWS not in page.get(path, headers={"Origin": SHOP}).headers
        asking = {"Origin": shop.origin, "Access-Control-Request-Method": "GET"}
        for path in ("/console/", "/console/sign-in", "/metrics", "/v1/%2e%2e/console/"):
            response = page.get(path, headers=asking)
            assert ALLOWS not in response.headers or response.status_code == 404
        assert ALLOWS not in page.options("/console/sign-in", headers=asking).headers
