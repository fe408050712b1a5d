from tests.integration.agents.conftest import fleet_of
from tests.integration.retention.conftest import site

__all__ = ["fleet_of", "site"]
