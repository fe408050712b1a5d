from tests.integration.agents.conftest import fleet_of, provider
from tests.integration.retention.conftest import site

__all__ = ["fleet_of", "provider", "site"]
