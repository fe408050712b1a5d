"""The clouds that resell models: one file for each, with its addresses, login and prices."""

from roundsman.core.model import CloudName, Model
from roundsman.runtime.extras import require
from roundsman_worker.models.clouds.azure import Azure
from roundsman_worker.models.clouds.base import Cloud
from roundsman_worker.models.clouds.bedrock import Bedrock
from roundsman_worker.models.clouds.vertex import Vertex

_CLOUDS: dict[CloudName, type[Cloud]] = {"azure": Azure, "bedrock": Bedrock, "vertex": Vertex}


def cloud_of(model: Model) -> Cloud | None:
    if not model.cloud:
        return None
    require(model.cloud, model.spec)
    return _CLOUDS[model.cloud](model)
