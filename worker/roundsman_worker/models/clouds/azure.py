"""Azure OpenAI, through OpenAI's SDK, with a key or an Entra login."""

import re
from collections.abc import Callable
from decimal import Decimal
from importlib import import_module
from typing import Any

from roundsman.core.errors import SetupError
from roundsman_worker.models.clouds.base import Cloud, Listing, Login, setting

SCOPE = "https://cognitiveservices.azure.com/.default"
FIRST_VERSION_WITH_RESPONSES = "2025-03-01"
PREMIUM = Decimal("1.2")
"""A Data Zone costs up to this much more than Global, and no reply tells a deployment's type."""


class Azure(Cloud):
    key_variables = ("AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY")
    login_prefixes = ("AZURE_", "IDENTITY_", "MSI_")
    login_advice = "Set AZURE_OPENAI_API_KEY, or give the worker an Entra login (az login)."
    price_note = "They are known only for a deployment that has the name of its model."

    def check(self) -> None:
        if self.model.name.startswith("claude-"):
            raise SetupError(
                f"Azure serves Claude by Anthropic's protocol: use Model(\"anthropic:"
                f'{self.model.name}", base_url="https://RESOURCE.services.ai.azure.com/anthropic", '
                "api_key_env=...)."
            )
        if not self._address().startswith(("https://", "http://")):
            raise SetupError(
                f"{self.model.spec} needs its resource's address: set AZURE_OPENAI_ENDPOINT "
                "to https://RESOURCE.openai.azure.com, or pass base_url."
            )

    def account(self) -> list[str]:
        return [self._address()]

    def listing(self) -> Listing:
        return Listing("azure", self.model.name, PREMIUM)

    def client(self, sdk: Any, login: Login, **arguments: Any) -> Any:
        if login.key and login.key != setting("AZURE_OPENAI_AD_TOKEN"):
            arguments["api_key"] = login.key
        else:
            arguments["azure_ad_token"] = login.key or login.token
        url, version = self._address(), setting("OPENAI_API_VERSION")
        if self._serves(version) and not url.endswith("/v1"):
            arguments |= {"azure_endpoint": url, "azure_deployment": self.model.name}
        else:
            arguments["base_url"] = url if url.endswith("/v1") else f"{url}/openai/v1"
            version = "preview" if version == "preview" else "v1"
        return sdk.AsyncAzureOpenAI(api_version=version, **arguments)

    def _address(self) -> str:
        url = self.model.base_url or setting("AZURE_OPENAI_ENDPOINT")
        # The portal also shows addresses that go on to name a deployment or an operation.
        return re.sub(r"(?<!/)/openai(/(deployments|responses)\b.*)?$", "", url.rstrip("/"))

    def _serves(self, version: str) -> bool:
        """Whether this is a dated API version that has the model's protocol."""
        oldest = FIRST_VERSION_WITH_RESPONSES if self.model.protocol == "openai" else ""
        return version[:4].isdigit() and version >= oldest

    def _login_source(self) -> Callable[[], Login]:
        identity = import_module("azure.identity")
        token = identity.get_bearer_token_provider(identity.DefaultAzureCredential(), SCOPE)
        return lambda: Login(token=token())
