from tests.integration.agents.conftest import fleet_of
from tests.integration.retention.conftest import site
from tests.integration.trees.conftest import stage

__all__ = ["fleet_of", "site", "stage"]
