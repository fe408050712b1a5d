"""Amazon Bedrock, through Anthropic's or OpenAI's SDK, with an API key or AWS credentials.

It has two endpoints. Mantle serves plain ids, such as `anthropic.claude-sonnet-5-6`. The runtime
serves inference profiles, ARNs and ids with a version.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from roundsman.core.errors import SetupError
from roundsman.core.values import Json
from roundsman_worker.models.clouds.base import Cloud, Listing, Login, LoginUnavailable, setting

OLD_API_VERSION = "bedrock-2023-05-31"

_REGION = r"([a-z]{2,4}(?:-[a-z]+)+-\d+)"
_PLAIN_ID = re.compile(r"(anthropic|openai)\.(?!.*(:\d+|-v\d+)$).+")
# Claude 4.6 and earlier refuse the SDK's API version, and an account's own ARN may hide one.
_MAY_BE_OLD = re.compile(r"claude-(3|[a-z]+-4(?!-[7-9]))|^arn:(?!.*claude)")
_LISTED_AS = {"anthropic.claude-haiku-4-5": "anthropic.claude-haiku-4-5-20251001-v1:0"}


class Bedrock(Cloud):
    key_variables = ("AWS_BEARER_TOKEN_BEDROCK",)
    login_prefixes = ("AWS_",)
    login_advice = (
        "Set AWS_BEARER_TOKEN_BEDROCK, or give the worker AWS credentials: "
        "a role, AWS_PROFILE or AWS_ACCESS_KEY_ID."
    )
    price_note = "Prices are not listed for your own ARNs, for GovCloud, or for every region."

    def check(self) -> None:
        if not self._region():
            raise SetupError(f"{self.model.spec} needs a region: set AWS_REGION.")

    def listing(self) -> Listing:
        name, region = self.model.name.rpartition("/")[2], self._region()
        listing = Listing("aws", _LISTED_AS.get(name, name))
        # The listed prices tell global profiles from regional ones, but know no other premium.
        sovereign = name.startswith("us-gov.") or region.startswith(("us-gov", "us-iso", "eusc-"))
        varies = "gpt-oss" in name and region and not region.startswith("us-")
        return listing._replace(premium=None) if sovereign or varies else listing

    def client(self, sdk: Any, login: Login, **arguments: Any) -> Any:
        url, region = self._given_url() or None, self._region()
        if self.model.protocol != "anthropic":
            provider = import_module("openai.providers").bedrock(
                endpoint="mantle" if self._uses_mantle() else "runtime",
                region=region,
                base_url=url,
                api_key=login.key,
                access_key_id=login.access_key,
                secret_access_key=login.secret_key,
                session_token=login.token,
            )
            return sdk.AsyncOpenAI(provider=provider, **arguments)
        arguments |= {"aws_region": region, "base_url": url}
        credentials = {
            "api_key": login.key,
            "aws_access_key": login.access_key,
            "aws_secret_key": login.secret_key,
            "aws_session_token": login.token,
        }
        if self._uses_mantle():
            return sdk.AsyncAnthropicBedrockMantle(**credentials, **arguments)
        client = sdk.AsyncAnthropicBedrock(middleware=[_pass_on], **arguments)
        # Its constructor takes a blank AWS_BEARER_TOKEN_BEDROCK for a key, and refuses any other.
        for name, value in credentials.items():
            setattr(client, name, value)
        return client

    def account(self) -> list[str]:
        return [self._given_url(), self._region()]

    def body(self, body: dict[str, Json]) -> dict[str, Json]:
        is_old = self.model.protocol == "anthropic" and _MAY_BE_OLD.search(self.model.name)
        if is_old and not self._uses_mantle():
            return {"anthropic_version": OLD_API_VERSION} | body
        return body

    def _login_source(self) -> Callable[[], Login]:
        # An assumed role or a web identity asks STS, in the session's region.
        session = import_module("boto3").Session(region_name=self._region())

        def current() -> Login:
            if not (credentials := session.get_credentials()):
                raise LookupError("No AWS credentials were found.")
            now = credentials.get_frozen_credentials()
            # botocore keeps expired credentials if it cannot renew them for a passing reason.
            # AWS goes on accepting only those of an EC2 instance.
            is_due = getattr(credentials, "refresh_needed", None)
            if is_due and is_due(0) and credentials.method != "iam-role":
                raise LoginUnavailable("The AWS credentials expired, and could not be renewed.")
            return Login(access_key=now.access_key, secret_key=now.secret_key, token=now.token)

        return current

    def _given_url(self) -> str:
        if self.model.protocol != "anthropic":
            return self.model.base_url or setting("AWS_BEDROCK_BASE_URL")
        return self.model.base_url or self._mantle_url() or setting("ANTHROPIC_BEDROCK_BASE_URL")

    def _mantle_url(self) -> str:
        is_plain = _PLAIN_ID.fullmatch(self.model.name)
        return setting("ANTHROPIC_BEDROCK_MANTLE_BASE_URL") if is_plain else ""

    def _uses_mantle(self) -> bool:
        """An address that the user gave decides, where it can. Otherwise the id does."""
        url = self._given_url()
        if named := re.search(r"bedrock-(mantle|runtime)", urlsplit(url).netloc):
            return named[1] == "mantle"
        if url and self.model.protocol == "anthropic":
            return url == self._mantle_url() or url.rstrip("/").endswith("/anthropic")
        return bool(_PLAIN_ID.fullmatch(self.model.name))

    def _region(self) -> str:
        in_url = re.search(rf"bedrock[\w-]*\.{_REGION}\.", urlsplit(self._given_url()).netloc)
        if named := in_url or re.match(rf"arn:[\w-]+:bedrock:{_REGION}:", self.model.name):
            return named[1]
        profile = setting("AWS_PROFILE", "AWS_DEFAULT_PROFILE"), setting("AWS_CONFIG_FILE")
        return setting("AWS_REGION", "AWS_DEFAULT_REGION") or _region_of_profile(*profile)


@lru_cache(maxsize=16)
def _region_of_profile(profile: str, config_file: str) -> str:
    """The arguments only key the cache: boto3 reads them from the environment."""
    try:
        return str(import_module("boto3").Session().region_name or "")
    except Exception:  # the profile is missing, which loading reports
        return ""


async def _pass_on(request: Any, call_next: Any) -> Any:
    """With any middleware, the client turns AWS's binary frames into server-sent events."""
    return await call_next(request)
