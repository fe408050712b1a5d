"""Google's Vertex AI, with application default credentials.

Claude goes through Anthropic's SDK. Gemini and the open models go through OpenAI's.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from roundsman.core.errors import SetupError
from roundsman.core.values import Json
from roundsman_worker.models.clouds.base import Cloud, Listing, Login, setting

SCOPE = "https://www.googleapis.com/auth/cloud-platform"
TOKEN_TIMEOUT_S = 20
PREMIUM = Decimal("1.1")
"""What any endpoint but the global one costs, against the listed price."""

_ONE_PRICE = re.compile(r"claude-3|claude-(sonnet|opus)-4(-1)?(@|$)|gemini-[12]\.")
_REGION_IN_URL = re.compile(
    r"/locations/([a-z0-9-]+)|//([a-z0-9-]+)-aiplatform\b|//aiplatform\.(\w+)\.rep\."
)


class Vertex(Cloud):
    login_prefixes = ("GOOGLE_", "GCLOUD_", "CLOUDSDK_", "GCE_")
    login_advice = (
        "Set GOOGLE_APPLICATION_CREDENTIALS, attach a service account, "
        "or run gcloud auth application-default login."
    )
    price_note = "The model's page in Model Garden has them."

    def check(self) -> None:
        if not self._region():
            raise SetupError(
                f"{self.model.spec} needs a region: set CLOUD_ML_REGION or "
                "GOOGLE_CLOUD_LOCATION, for example to global."
            )

    def listing(self) -> Listing:
        name = self.model.name.removeprefix("google/")
        listing = Listing("google", name)
        as_listed = self._region() == "global" or _ONE_PRICE.match(name)
        return listing if as_listed else listing._replace(premium=PREMIUM)

    def log_in(self, key: str | None) -> Login:
        login = super().log_in(key)
        self._project(login)  # only now is it known whether the credentials name one
        return login

    def client(self, sdk: Any, login: Login, **arguments: Any) -> Any:
        token, project, region = login.key or login.token, self._project(login), self._region()
        url = self._given_url().rstrip("/") or f"https://{_host(region)}/v1"
        if self.model.protocol == "anthropic":
            return sdk.AsyncAnthropicVertex(
                region=region, project_id=project, access_token=token, base_url=url, **arguments
            )
        if "/projects/" not in url:
            url += f"/projects/{project}/locations/{region}/endpoints/openapi"
        vertex = import_module("openai.providers").vertex
        provider = vertex(base_url=url, token_provider=lambda: token)
        return sdk.AsyncOpenAI(provider=provider, **arguments)

    def account(self) -> list[str]:
        return [self._given_url(), self._region(), self._named_project()]

    def body(self, body: dict[str, Json]) -> dict[str, Json]:
        name = self.model.name
        return body | {"model": f"google/{name}"} if name.startswith("gemini-") else body

    def _login_source(self) -> Callable[[], Login]:
        transport = import_module("google.auth.transport.requests").Request()
        credentials, project = import_module("google.auth").default(scopes=[SCOPE])

        def current() -> Login:
            if not credentials.valid:
                credentials.refresh(partial(transport, timeout=TOKEN_TIMEOUT_S))
            return Login(token=credentials.token, project=project or credentials.quota_project_id)

        return current

    def _given_url(self) -> str:
        is_claude = self.model.protocol == "anthropic"
        return self.model.base_url or (setting("ANTHROPIC_VERTEX_BASE_URL") if is_claude else "")

    def _region(self) -> str:
        url = self._given_url()
        if named := _REGION_IN_URL.search(url):
            return next(filter(None, named.groups()))
        if urlsplit(url).hostname == _host("global"):
            return "global"
        return self._setting("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION")

    def _project(self, login: Login) -> str:
        if not (project := self._named_project() or login.project):
            raise SetupError(f"{self.model.spec} needs a project: set GOOGLE_CLOUD_PROJECT.")
        return project

    def _named_project(self) -> str:
        if in_url := re.search(r"/projects/([^/]+)", self._given_url()):
            return in_url[1]
        return self._setting("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")

    def _setting(self, anthropics: str, googles: str) -> str:
        """Either variable will do. If both are set, the one that the model's SDK reads wins."""
        is_claude = self.model.protocol == "anthropic"
        return setting(anthropics, googles) if is_claude else setting(googles, anthropics)


def _host(region: str) -> str:
    if region in ("us", "eu"):
        return f"aiplatform.{region}.rep.googleapis.com"
    prefix = "" if region == "global" else f"{region}-"
    return f"{prefix}aiplatform.googleapis.com"
