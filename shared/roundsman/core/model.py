"""A hosted model: its endpoint, price and limits."""

import re
from functools import lru_cache
from typing import Annotated, Any, Literal, Self, cast, get_args
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, JsonValue, PositiveInt, field_validator, model_validator

from roundsman.core.values import Data

Protocol = Literal["openai", "openai-chat", "anthropic"]
CloudName = Literal["azure", "bedrock", "vertex"]
Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Seconds = Annotated[float, Field(gt=0, le=1e9)]

SCRIPTED = "scripted"
"""The name of a `Scripted` agent's model."""

# A spec at a cloud, and the protocol by which that cloud serves it. The first match wins.
_CLOUD_SPECS: dict[str, Protocol] = {
    r"azure:[\w.-]+": "openai",
    r"azure-chat:[\w.-]+": "openai-chat",
    r"bedrock:(\S*[./])?anthropic\.claude\S+": "anthropic",
    r"bedrock:(\S*[./])?openai\.gpt-oss\S+:\d+": "openai-chat",
    r"bedrock:(\S*[./])?openai\.(?!gpt-oss)\S+": "openai",
    # These ARNs do not name their model. Of the two SDKs, only Anthropic's is known to take them.
    r"bedrock:arn:\S+:(application-inference-profile|provisioned-model)/\w+": "anthropic",
    r"vertex:claude-\S+": "anthropic",
    r"vertex:(gemini-|(?!anthropic/)[\w-]+/)[^\s/]+": "openai-chat",
}
_CLOUD_ADVICE = {
    "azure": "write azure:DEPLOYMENT, with the name that the deployment has in your resource",
    "bedrock": (
        "write the id, inference profile or ARN of a model by Anthropic or OpenAI, such as "
        "bedrock:global.anthropic.claude-sonnet-5-6 or bedrock:openai.gpt-oss-120b-1:0. For "
        'another that has Chat Completions, use Model("openai-chat:ID", base_url=..., '
        'api_key_env="AWS_BEARER_TOKEN_BEDROCK")'
    ),
    "vertex": "write vertex:claude-NAME, vertex:gemini-NAME or vertex:PUBLISHER/NAME",
}


class Price(Data):
    """USD per million tokens. The cache rates default to `input`."""

    model_config = ConfigDict(extra="forbid")

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None


class Model(Data):
    """A model at an endpoint: `openai:NAME`, `openai-chat:NAME` or `anthropic:NAME`.

    At a cloud it is `azure:DEPLOYMENT`, `azure-chat:DEPLOYMENT`, `bedrock:ID` or `vertex:ID`.
    """

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    spec: str
    base_url: str | None = None
    api_key_env: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] | None = None
    vault: bool = False
    """The key is the credential that the run's tenant has in the vault for this endpoint."""
    price: Price | None = None
    context_window: PositiveInt | None = None
    max_output_tokens: PositiveInt | None = None
    options: dict[str, JsonValue] = Field(default_factory=dict, repr=False)
    requests_per_minute: PositiveInt | None = None
    tokens_per_minute: PositiveInt | None = None
    idle_timeout_s: Seconds = 180
    timeout_s: Seconds = 600

    def __init__(self, spec: str, **fields: Any) -> None:
        super().__init__(spec=spec, **fields)

    @field_validator("options", mode="before")
    @classmethod
    def _none_is_empty(cls, options: object) -> object:
        return {} if options is None else options

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.protocol not in get_args(Protocol) or not self.name:
            forms = ", ".join(f"{each}:NAME" for each in get_args(Protocol) + get_args(CloudName))
            advice = _CLOUD_ADVICE[self.cloud] if self.cloud else f"write one of {forms}"
            raise ValueError(f"{self.spec!r} is not a model: {advice}")
        if self.vault and self.api_key_env:
            raise ValueError("the key comes from either vault or api_key_env, not both")
        if self.vault and self.cloud:
            raise ValueError(
                f"{self.cloud} has its own login, so it cannot use the vault: "
                "write openai:NAME or anthropic:NAME, with the endpoint as base_url"
            )
        if self.base_url is not None:
            url = urlsplit(self.base_url)
            if url.scheme not in ("http", "https") or not url.hostname:
                raise ValueError("base_url must start with http:// or https:// and name a host")
            if url.username or url.password or url.query:
                raise ValueError(
                    "base_url is stored with each run, so it may hold no login or query: "
                    "use api_key_env, or extra_headers and extra_query in options"
                )
        return self

    @property
    def protocol(self) -> Protocol:
        """The wire protocol, whoever hosts the model."""
        return _protocol_of(self.spec)

    @property
    def cloud(self) -> CloudName | None:
        """The cloud that hosts the model, and whose login it uses."""
        return _cloud_of(self.spec)

    @property
    def name(self) -> str:
        return self.spec.partition(":")[2]

    @property
    def origin(self) -> str:
        """The endpoint and model. Calls to one origin share a breaker and can reuse thinking."""
        return f"{self.spec}@{self.base_url}" if self.base_url else self.spec


@lru_cache(maxsize=1024)
def _cloud_of(spec: str) -> CloudName | None:
    prefix = spec.partition(":")[0].removesuffix("-chat")
    return cast(CloudName, prefix) if prefix in _CLOUD_ADVICE else None


@lru_cache(maxsize=1024)
def _protocol_of(spec: str) -> Protocol:
    at_clouds = (protocol for form, protocol in _CLOUD_SPECS.items() if re.fullmatch(form, spec))
    return next(at_clouds, cast(Protocol, spec.partition(":")[0]))


SCRIPT = Model.model_construct(
    spec=SCRIPTED,
    price=Price(input=0, output=0),
    context_window=10**12,
    max_output_tokens=0,
    timeout_s=1e9,
)
"""The model of a `Scripted` agent. It costs nothing, and no conversation is too long for it."""
