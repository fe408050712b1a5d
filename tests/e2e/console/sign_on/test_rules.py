"""The settings of single sign-on, and what they make of a person's claims."""

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from roundsman import Agent, Say, Scripted
from roundsman.core.errors import SetupError
from roundsman.core.rules.handoffs import checked_name
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman_dispatcher.console.app import mount_console
from roundsman_dispatcher.sign_on.provider import Provider
from roundsman_dispatcher.sign_on.rules import NotAdmitted
from roundsman_kit.testing import TestFleet

SETTINGS = {
    "public_url": "https://agents.shop.example",
    "oidc_issuer": "https://login.shop.example",
    "oidc_client_id": "console",
    "oidc_client_secret": "hunter2",
    "oidc_roles": "support=oncall,sre=admin",
    "oidc_tenant_claim": "org",
    "oidc_all_tenants": "sre",
}
CLAIMS = {"iss": "i", "sub": "1", "name": "Ada", "groups": ["support"], "org": "acme"}


def provider(**changes):
    return Provider.of(Settings.load(**SETTINGS | changes))


def admit(claims, **changes):
    return provider(**changes).rules.admit(CLAIMS | claims)


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"oidc_issuer": None, "public_url": None}, "OIDC_ISSUER, ROUNDSMAN_PUBLIC_URL"),
        ({"oidc_issuer": "http://login.shop.example"}, "OIDC_ISSUER is not valid"),
        ({"oidc_issuer": "https://a:hunter2@login.shop.example"}, "OIDC_ISSUER is not valid"),
        ({"oidc_issuer": "https://login.shop.example:x"}, "OIDC_ISSUER is not valid"),
        ({"oidc_roles": "admin=sre"}, "ROLES is not valid at 'admin=sre'"),
        ({"oidc_roles": "*=admin"}, "ROLES is not valid"),
        ({"oidc_roles": " , "}, "ROLES is not valid"),
        ({"oidc_tenant_claim": None, "oidc_all_tenants": None}, "which tenants people see"),
        ({"oidc_all_tenants": "*"}, "would bind nobody"),
        ({"oidc_session_s": 0}, "OIDC_SESSION_S is not valid"),
    ],
)
def test_bad_settings_are_named(changes, why):
    with pytest.raises(SetupError, match=why) as raised:
        provider(**changes)
    assert "hunter2" not in str(raised.value)


def test_the_secret_is_masked_however_plain_it_is():
    settings = Settings.load(**SETTINGS)
    assert "hunter2" not in repr(settings) + settings.scrubber.text("it is hunter2")


@pytest.mark.parametrize(
    ("claims", "changes", "role", "tenant"),
    [
        ({"groups": "support", "org": [42]}, {}, "oncall", "42"),
        ({"org": "*"}, {}, "oncall", "*"),
        ({"groups": ["support", "sre"]}, {}, "admin", None),
        ({}, {"oidc_tenant_claim": None, "oidc_all_tenants": "*"}, "oncall", None),
        ({"realm": {"roles": ["sre"]}}, {"oidc_role_claim": "realm.roles"}, "admin", None),
        ({"https://a.b/r": ["sre"]}, {"oidc_role_claim": "https://a.b/r"}, "admin", None),
    ],
)
def test_claims_give_a_role_and_a_tenant(claims, changes, role, tenant):
    person = admit(claims, **changes)
    assert (person.role, person.tenant) == (role, tenant)


@pytest.mark.parametrize(
    ("claims", "changes"),
    [
        *(({"groups": groups}, {}) for groups in (None, [], "SRE", "not-sre", {"sre": 1}, ["*"])),
        *(({"org": org}, {}) for org in (None, "", [], ["a", "b"], True, {}, "a\n", "x" * 201)),
        ({}, {"oidc_tenant_claim": None}),
        ({"email": "sre", "email_verified": False}, {"oidc_role_claim": "email"}),
    ],
)
def test_any_doubt_keeps_a_person_out(claims, changes):
    with pytest.raises(NotAdmitted):
        admit(claims, **changes)


def test_no_name_is_that_of_another_person():
    ada = admit({"email": "ada@shop.example", "email_verified": True}).name
    assert ada == "Ada (ada@shop.example)"
    others = [{"email": "ada@shop.example"}, {}, {"name": ada}, {"name": "A\u202e\n" * 999}]
    others += [{"name": None}, {"email": "a" * 300 + "@b", "email_verified": True}]
    names = [admit(each | {"sub": str(n)}).name for n, each in enumerate(others)]
    assert len({ada, *map(checked_name, names)}) == len(others) + 1


def test_changing_the_rules_ends_the_sessions():
    with TestFleet(Agent("quiet", model=Scripted([Say("finished")]))) as fleet:
        session = run_blocking(fleet._store.tokens.issue_pass(admit({}), "session", 60))
        for now, status in [(provider(), 200), (provider(oidc_roles="a=admin"), 303), (None, 303)]:
            mount_console(app := FastAPI(), fleet._store, now)
            browser = TestClient(app, cookies={"roundsman_session": session})
            assert browser.get("/console/runs", follow_redirects=False).status_code == status
