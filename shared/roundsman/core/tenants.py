"""Tenants: the customers or teams that runs are for."""

from roundsman.core.errors import Rejected

DEFAULT_TENANT = "default"
MAX_TENANT_CHARS = 200
MAX_PRIORITY = 100
"""The largest priority, up or down. It orders only one tenant's runs."""


def checked_tenant(tenant: object) -> str:
    if isinstance(tenant, str) and tenant.isprintable() and 0 < len(tenant) <= MAX_TENANT_CHARS:
        return tenant
    message = f"The tenant must be 1 to {MAX_TENANT_CHARS} printable characters."
    raise Rejected("invalid_tenant", message)
