"""Models that are asked with the tenant's own key."""

import pytest
from pydantic import ValidationError

from roundsman import Agent, Model
from roundsman.runtime.credentials import Credential
from roundsman.store.access.vault import Cipher
from roundsman.store.redis.connection import run_blocking
from roundsman_worker.models.config import credential_id, with_key
from roundsman_worker.models.endpoints import KeyEndpoint
from tests.integration.retention.site import KEY, Site
from tests.support.provider import PROTOCOLS, Answer, Provider

ACME, GLOBEX, OURS = (f"key-of-{name}-0123456789" for name in ("acme", "globex", "ours"))


@pytest.fixture
def serve(server, tmp_path, monkeypatch):
    monkeypatch.setenv("ROUNDSMAN_SECRET_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", OURS)
    return lambda model, **terms: Site(Agent("clerk", model=model, **terms), server, tmp_path)


def set_key(fleet, tenant, model, key):
    entry = Cipher(KEY).seal(tenant, model.base_url, Credential(access_token=key), 0)
    run_blocking(fleet.store.vault.put(entry))


def keys_sent(provider):
    return [seen.headers["authorization"].removeprefix("Bearer ") for seen in provider.requests]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_each_tenant_uses_its_own_key_and_none_is_stored(serve, protocol):
    with Provider([Answer(f"Your key is {ACME}.")], key=ACME) as provider:
        model = provider.model(protocol, vault=True)
        with serve(model) as fleet:
            set_key(fleet, "acme", model, ACME)
            set_key(fleet, "globex", model, GLOBEX)
            refused, answered = (fleet.run("Go.", tenant=name) for name in ("globex", "acme"))
            stored = fleet.stored_text()
    assert keys_sent(provider) == [GLOBEX, ACME]
    assert (refused.reason, answered.reason) == ("fatal_error", "end_turn")
    assert [key for key in (ACME, GLOBEX) if key in stored] == []


def test_with_no_key_nothing_is_sent_until_one_is_set(serve, provider):
    provider.play([Answer("Done")])
    with serve(model := provider.model(vault=True)) as fleet:
        packet = fleet.run("Go.", tenant="acme")
        assert (packet.reason, provider.requests) == ("fatal_error", [])
        assert f"no credential for {model.base_url}" in packet.detail
        set_key(fleet, "acme", model, ACME)
        assert fleet.resolve(packet, "resume").ok
    assert keys_sent(provider) == [ACME]


def test_a_fallback_serves_the_tenants_that_have_no_key(serve, provider):
    provider.play([Answer("Done")] * 2)
    model, ours = provider.model(vault=True), provider.model(api_key_env="OPENAI_API_KEY")
    with serve(model, fallback=[ours]) as fleet:
        set_key(fleet, "acme", model, ACME)
        assert all(fleet.run("Go.", tenant=name).ok for name in ("acme", "globex"))
    assert keys_sent(provider) == [ACME, OURS]


def test_a_tenants_key_has_its_own_rate_limits_and_none_of_the_fleets_headers(monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-ours")
    model = Model("openai:m", vault=True)
    assert len({credential_id(with_key(model, key), "pepper") for key in (ACME, GLOBEX)}) == 2
    assert "org-ours" not in KeyEndpoint(model, None).headers.values()


@pytest.mark.parametrize(("spec", "variable"), [("openai:m", "KEY"), ("azure:m", None)])
def test_the_vault_goes_with_no_other_login(spec, variable):
    with pytest.raises(ValidationError, match="vault"):
        Model(spec, vault=True, api_key_env=variable)
