"""Turns what a provider says of a person into their name, role and tenant."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from roundsman.core.errors import Rejected, SetupError
from roundsman.core.tenants import checked_tenant
from roundsman.core.values import digest, one_line
from roundsman.runtime.settings import Settings
from roundsman.store.access.tokens import Person, Role

Claims = Mapping[str, Any]

BY_RANK: tuple[Role, ...] = ("admin", "oncall", "submit")
EVERYONE = "*"
MAX_NAME_CHARS = 80
MAX_EMAIL_CHARS = 100


class NotAdmitted(Exception):
    """The person may not use the console. The message is for them."""


@dataclass(frozen=True)
class Rules:
    """Who gets in. A group is any value of the role claim."""

    issuer: str
    role_claim: str
    roles: list[tuple[str, str]]
    """A group, and the role that it gives."""
    tenant_claim: str | None
    all_tenants: list[str]
    """The groups that see every tenant."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        claim, all_tenants = settings.oidc_tenant_claim, _items(settings.oidc_all_tenants or "")
        if not claim and not all_tenants:
            raise SetupError(
                "Say which tenants people see: set ROUNDSMAN_OIDC_TENANT_CLAIM, or "
                "ROUNDSMAN_OIDC_ALL_TENANTS to the groups that see them all, or to * for everyone."
            )
        if claim and EVERYONE in all_tenants:
            raise SetupError(
                "With ROUNDSMAN_OIDC_ALL_TENANTS=*, ROUNDSMAN_OIDC_TENANT_CLAIM would bind nobody. "
                "Name the groups that see all tenants, or unset one of the two."
            )
        roles = [_group_and_role(each) for each in _items(settings.oidc_roles or "") or [""]]
        return cls(settings.oidc_issuer or "", settings.oidc_role_claim, roles, claim, all_tenants)

    @property
    def version(self) -> str:
        """Sessions that began under other rules are over."""
        return digest(vars(self))

    def lacks_any(self, claims: Claims) -> bool:
        wanted = ("name", "email", self.role_claim, self.tenant_claim)
        return any(_claim(claims, name) is None for name in wanted if name)

    def admit(self, claims: Claims) -> Person:
        name = _name(claims)
        groups = _texts(_claim(claims, self.role_claim))
        if self.role_claim == "email" and not _verified_email(claims):
            raise NotAdmitted(f"{name} has no email address that the provider has verified.")
        roles = {role for group, role in self.roles if group in groups}
        if not (role := next((each for each in BY_RANK if each in roles), None)):
            why = "gives no role here" if groups else "is missing or empty"
            raise NotAdmitted(
                f"{name} has no access: the claim {self.role_claim!r} {why}. Ask an administrator."
            )
        sees_all = any(group == EVERYONE or group in groups for group in self.all_tenants)
        return Person(
            name=name,
            role=role,
            tenant=None if sees_all else self._tenant(name, claims),
            created_at=datetime.now(UTC),
            rules=self.version,
        )

    def _tenant(self, name: str, claims: Claims) -> str:
        if self.tenant_claim is None:
            raise NotAdmitted(f"{name} is in no group that sees a tenant. Ask an administrator.")
        match _texts(_claim(claims, self.tenant_claim)):
            case []:
                why = "is missing or empty"
            case [tenant]:
                try:
                    return checked_tenant(tenant)
                except Rejected:
                    why = "is not a tenant's name"
            case _:
                why = "names more than one"
        raise NotAdmitted(
            f"{name} has no tenant: the claim {self.tenant_claim!r} {why}. Ask an administrator."
        )


def _items(listed: str) -> list[str]:
    return [each.strip() for each in listed.split(",") if each.strip()]


def _group_and_role(written: str) -> tuple[str, str]:
    group, _, role = (part.strip() for part in written.rpartition("="))
    if group in ("", EVERYONE) or role not in BY_RANK:
        raise SetupError(
            f"ROUNDSMAN_OIDC_ROLES is not valid at {written!r}. Give named groups the roles "
            f"{', '.join(BY_RANK)}, as in sre=admin,support=oncall."
        )
    return group, role


def _claim(claims: Claims, name: str) -> object:
    """A claim by its name, which may be a URL, or by a path such as `realm_access.roles`."""
    if name in claims:
        return claims[name]
    outer, _, rest = name.partition(".")
    return _claim(inner, rest) if isinstance(inner := claims.get(outer), Mapping) else None


def _texts(value: object) -> list[str]:
    """A claim's values. Ids may come as numbers."""
    values = value if isinstance(value, list) else [value]
    return [str(each) for each in values if type(each) in (str, int) and each != ""]


def _verified_email(claims: Claims) -> str | None:
    email = claims.get("email")
    is_verified = claims.get("email_verified") in (True, "true")  # some providers send text
    return email if is_verified and isinstance(email, str) else None


def _name(claims: Claims) -> str:
    """The real name, and then what nobody else can have: a claim on a handoff is held by name."""
    called = (_texts(claims.get(each)) for each in ("name", "preferred_username", "email", "sub"))
    lines = ("".join(filter(str.isprintable, " ".join(" ".join(each).split()))) for each in called)
    name = one_line(next(filter(str.strip, lines), "Someone"), MAX_NAME_CHARS)
    email = _verified_email(claims) or ""
    fits = "@" in email and email.isprintable() and " " not in email
    if fits and len(email) <= MAX_EMAIL_CHARS:
        return f"{name} ({email})"
    return f"{name} (#{digest([claims['iss'], claims['sub']])[:12]})"
