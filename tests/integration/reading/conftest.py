from tests.integration.agents.conftest import fleet_of, provider
from tests.integration.retention.conftest import site
from tests.integration.trees.conftest import stage

__all__ = ["fleet_of", "provider", "site", "stage"]
