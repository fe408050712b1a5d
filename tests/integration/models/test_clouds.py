"""Models at Azure, Bedrock and Vertex, through the real SDKs and login libraries."""

import asyncio
import json
import socket
import time
from contextlib import ExitStack
from importlib import import_module

import httpx2
import pytest

from roundsman import Agent, Model, Price, tool
from roundsman.core.errors import SetupError
from roundsman.core.log.transcript import Usage, UserText
from roundsman_kit.testing import TestFleet
from roundsman_worker.models.clouds import cloud_of
from roundsman_worker.models.clouds.base import Login
from roundsman_worker.models.config import credential_id, secrets_of, vendor
from roundsman_worker.models.pricing import complete, cost_micros, highest_rates
from tests.support.clouds import KEY, Azure, Bedrock, Vertex, chunk_frame, exception_frame
from tests.support.provider import Answer, Call, Failure, Raw, Tokens

AZURE, AZURE_CHAT = "azure:gpt-6.2-sol", "azure-chat:gpt-4o"
INVOKED = "bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0"
MANTLE, GPT = "bedrock:anthropic.claude-sonnet-5-6", "bedrock:openai.gpt-6.2-sol"
GPT_OSS = "bedrock:openai.gpt-oss-120b-1:0"
VERTEX, GEMINI = "vertex:claude-sonnet-4-5@20250929", "vertex:gemini-2.5-flash"
ARN = "bedrock:arn:aws:bedrock:us-east-1:123456789012:"
PROFILE_ARN = f"{ARN}inference-profile/global.anthropic.claude-sonnet-5-6"
OWN_ARN = f"{ARN}application-inference-profile/a1b2c3"

EACH_CLOUD = [AZURE, INVOKED, VERTEX]
EACH_CLIENT = [*EACH_CLOUD, MANTLE, GPT, GEMINI]
EACH_ROUTE = [*EACH_CLIENT, AZURE_CHAT, GPT_OSS, PROFILE_ARN, "bedrock:us.openai.gpt-6.2-sol"]


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """A mistake in a test must not send a login library to a real host."""
    resolve = socket.getaddrinfo

    def guarded(host, *rest, **named):
        assert host in ("127.0.0.1", b"127.0.0.1"), f"{host} is not loopback"
        return resolve(host, *rest, **named)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def env(monkeypatch):
    def change(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value or "")
            if value is None:
                monkeypatch.delenv(name)

    return change


@pytest.fixture
def serve(env, tmp_path):
    """Start a spec's cloud, and point the environment at it."""
    with ExitStack() as stack:

        def start(spec, *script):
            kind = {"azure": Azure, "bedrock": Bedrock, "vertex": Vertex}[Model(spec).cloud]
            cloud = stack.enter_context(kind(script))
            env(**cloud.environment(tmp_path))
            # A login is kept for as long as its settings are the same, and ports are reused.
            env(**{f"{prefix}_TEST": str(tmp_path) for prefix in ("AWS", "AZURE")})
            # No variable moves Gemini to another address.
            return cloud, Model(spec, base_url=f"{cloud.url}/v1" if spec == GEMINI else None)

        yield start


@pytest.fixture
def no_waits(monkeypatch):
    """The login libraries wait between their own retries."""
    monkeypatch.setattr("botocore.utils.ContainerMetadataFetcher.SLEEP_TIME", 0)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)


@tool(effect="read")
def find(order: int) -> str:
    """Look up an order."""
    return "shipped"


@pytest.mark.parametrize("spec", EACH_ROUTE)
def test_a_whole_run(serve, spec):
    usage = Tokens(1000, 100)
    call = Answer(calls=[Call("find", {"order": 7})], usage=usage)
    cloud, model = serve(spec, call, Answer("It has shipped.", usage=usage))
    with TestFleet(
        Agent("support", model=model if model.base_url else spec, tools=[find])
    ) as fleet:
        packet = fleet.run("Where is order 7?")
        assert fleet.client.run(packet.run_id).request(round=2) == cloud.bodies[-1]
    assert (packet.reason, packet.output) == ("end_turn", "It has shipped.")
    assert cloud.requests[-1].texts("result") == ["shipped"]
    assert (cloud.refusals, len(cloud.tokens)) == ([], 1)
    each = cost_micros(model, Usage(input_tokens=1000, output_tokens=100))
    assert packet.spend.usd == pytest.approx(2 * each / 1e6)


@pytest.mark.parametrize("spec", EACH_CLIENT)
def test_caching_is_asked_for_and_counted(ask, serve, spec):
    cloud, model = serve(spec, Answer("Hi", usage=Tokens(1000, 10, 600, 300)))
    usage = ask(model, UserText(text="half a pair: \ud83d"), key="run").usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens) == (
        1000,
        600,
        300,
    )
    body = cloud.requests[0].body
    if model.protocol == "anthropic":
        assert "cache_control" in body["system"][0] and "cache_control" not in body
    else:
        assert body["prompt_cache_key"] == "run"


@pytest.mark.parametrize(
    ("spec", "version", "suffix", "path"),
    [
        (AZURE, None, "", "/openai/v1/responses?api-version=v1"),
        (AZURE, "2024-10-21", "/openai", "/openai/v1/responses?api-version=v1"),
        (AZURE, "2025-04-01-preview", "", "/openai/responses?api-version=2025-04-01-preview"),
        (AZURE, "2025-04-01-preview", "/openai/v1/", "/openai/v1/responses?api-version=v1"),
        (AZURE_CHAT, None, "", "/openai/v1/chat/completions?api-version=v1"),
        (
            AZURE_CHAT,
            "2024-10-21",
            "/openai/deployments/gpt-4o",
            "/openai/deployments/gpt-4o/chat/completions?api-version=2024-10-21",
        ),
    ],
)
def test_azure_s_paths(ask, serve, env, spec, version, suffix, path):
    cloud, _ = serve(spec, Answer("Hi"))
    env(OPENAI_API_VERSION=version, AZURE_OPENAI_ENDPOINT=None)
    ask(Model(spec, base_url=cloud.url + suffix))
    assert cloud.paths == [path]


@pytest.mark.parametrize(
    ("spec", "base_url", "address"),
    [
        (INVOKED, None, "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        (OWN_ARN, None, "https://bedrock-runtime.us-east-1.amazonaws.com"),
        (MANTLE, None, "https://bedrock-mantle.eu-west-1.api.aws/anthropic"),
        (GPT, None, "https://bedrock-mantle.eu-west-1.api.aws/openai/v1"),
        (GPT_OSS, None, "https://bedrock-runtime.eu-west-1.amazonaws.com/openai/v1"),
        (GPT, *["https://bedrock-runtime.us-west-2.amazonaws.com/openai/v1"] * 2),
        (VERTEX, None, "https://aiplatform.eu.rep.googleapis.com/v1"),
        (
            GEMINI,
            None,
            "https://aiplatform.googleapis.com/v1/projects/p/locations/global/endpoints/openapi",
        ),
    ],
)
def test_the_real_addresses(env, spec, base_url, address):
    env(AWS_REGION="eu-west-1", CLOUD_ML_REGION="eu", GOOGLE_CLOUD_LOCATION="global")
    model = Model(spec, base_url=base_url)
    sdk, login = import_module(vendor(model)), Login(key=KEY, project="p")
    client = cloud_of(model).client(sdk, login, http_client=httpx2.AsyncClient())  # never asked
    assert str(client.base_url).rstrip("/") == address


def test_a_plain_id_goes_to_the_runtime_if_only_that_has_an_address(ask, serve, env):
    cloud, model = serve(MANTLE, Answer("Hi"))
    env(ANTHROPIC_BEDROCK_MANTLE_BASE_URL=None)
    ask(model)
    assert cloud.paths == ["/model/anthropic.claude-sonnet-5-6/invoke-with-response-stream"]


def test_an_arn_is_signed_for_its_own_region(ask, serve, env):
    cloud, model = serve(OWN_ARN, Answer("Hi"))
    env(AWS_REGION="eu-west-1")
    ask(model)
    assert cloud.requests[0].body["model"] == model.name


@pytest.mark.parametrize("spec", [INVOKED, MANTLE, GPT])
def test_an_aws_profile_gives_the_keys_and_the_region(ask, serve, env, tmp_path, spec):
    cloud, model = serve(spec, Answer("Hi"))
    keys = f"aws_access_key_id={cloud.ACCESS_KEY}\naws_secret_access_key={cloud.SECRET_KEY}"
    (tmp_path / "aws").write_text(f"[profile shop]\nregion=us-east-1\n{keys}")
    env(AWS_CONFIG_FILE=str(tmp_path / "aws"), AWS_PROFILE="shop", AWS_REGION=None)
    env(AWS_BEARER_TOKEN_BEDROCK="")  # as Compose passes on a variable that is not set
    assert ask(model).turn.answer == "Hi"
    assert cloud.SECRET_KEY in secrets_of(model)


@pytest.mark.parametrize(
    ("spec", "variable", "header"),
    [
        (AZURE, "AZURE_OPENAI_API_KEY", "api-key"),
        (AZURE, "AZURE_OPENAI_AD_TOKEN", "authorization"),
        (AZURE, "OWN_KEY", "api-key"),
        *((spec, "AWS_BEARER_TOKEN_BEDROCK", "authorization") for spec in (INVOKED, MANTLE, GPT)),
        (VERTEX, "OWN_KEY", "authorization"),
    ],
)
def test_a_key_takes_the_place_of_the_login(ask, serve, env, spec, variable, header):
    cloud, _ = serve(spec, Answer("Hi"))
    env(**{variable: KEY}, GOOGLE_CLOUD_PROJECT="shop-prod")
    model = Model(spec, api_key_env=variable if variable == "OWN_KEY" else None)
    ask(model)
    assert [name for name, value in cloud.requests[0].headers.items() if KEY in value] == [header]
    assert (cloud.tokens, set(secrets_of(model))) == ([], {KEY})


@pytest.mark.parametrize("spec", EACH_CLIENT)
def test_a_cloud_gets_nothing_that_is_meant_for_a_vendor(ask, serve, env, spec):
    cloud, model = serve(spec, Answer("Hi"))
    for name in ("API_KEY", "ADMIN_KEY", "AUTH_TOKEN", "AWS_API_KEY", "ORG_ID", "PROJECT_ID"):
        env(**{f"OPENAI_{name}": "ambient", f"ANTHROPIC_{name}": "ambient"})
    env(OPENAI_CUSTOM_HEADERS="X-Team: ambient", ANTHROPIC_CUSTOM_HEADERS="X-Team: ambient")
    ask(model)
    assert "ambient" not in str(cloud.requests[0].headers)


def test_another_server_gets_nothing_that_is_meant_for_a_cloud(ask, env, provider, protocol):
    env(AZURE_OPENAI_API_KEY=KEY, AZURE_OPENAI_AD_TOKEN=KEY, AWS_BEARER_TOKEN_BEDROCK=KEY)
    provider.play([Answer("Hi")])
    ask(provider.model(protocol))
    assert KEY not in str(provider.requests[0].headers)


@pytest.mark.parametrize("spec", EACH_CLIENT)
def test_an_expiring_token_is_renewed_and_masked(ask, serve, spec):
    cloud, model = serve(spec)
    cloud.token_lifetime_s = 30
    cloud.play(lambda seen: Failure("auth", f"{cloud.tokens[-1]} may not use this model"))
    errors = [ask.failing(model), ask.failing(model)]
    assert len(cloud.requests) == 2 <= len(cloud.tokens)
    assert [(error.kind, error.billed) for error in errors] == [("auth", False)] * 2
    assert all("may not use" in str(error) and "issued" not in str(error) for error in errors)


@pytest.mark.parametrize("spec", EACH_CLOUD)
def test_a_slow_login_is_shared_and_does_not_block_the_loop(ask, serve, spec):
    cloud, model = serve(spec, *[Answer("Hi")] * 6)
    ask.providers._endpoint(model, None)  # imports the SDK
    cloud.login_delay_s, ticks = 1, []

    async def tick_while_asking():
        calls = asyncio.gather(*(ask.start(model) for _ in range(6)))
        while not calls.done():
            ticks.append(time.monotonic())
            await asyncio.sleep(0.01)
        await calls

    ask.run(tick_while_asking())
    assert len(ticks) > 20 and len(cloud.tokens) == 1


@pytest.mark.parametrize("spec", [AZURE, VERTEX])
@pytest.mark.parametrize(
    ("status", "kind"), [(400, "auth"), (503, "unavailable"), (0, "unavailable")]
)
def test_a_login_that_fails_later_costs_nothing(
    ask, serve, monkeypatch, no_waits, spec, status, kind
):
    cloud, model = serve(spec, Answer("Hi"), Answer("Hi again"))
    cloud.token_lifetime_s = -1
    ask(model)
    with monkeypatch.context() as broken:
        if status:
            broken.setattr(cloud, "login_status", status)
        else:
            broken.setattr(cloud.RequestHandlerClass, "_log_in", hang_up)
        error = ask.failing(model)
    assert (error.kind, error.billed, len(cloud.requests)) == (kind, False, 1)
    assert ask(model).turn.answer == "Hi again"


def test_aws_credentials_that_could_not_be_renewed_are_not_sent(ask, serve, no_waits):
    cloud, model = serve(INVOKED)
    cloud.token_lifetime_s = 2
    assert cloud.SECRET_KEY in secrets_of(model)
    cloud.login_status = 503
    ask.run(asyncio.sleep(2))
    error = ask.failing(model)
    assert (error.kind, error.billed, cloud.paths) == ("unavailable", False, [])


def hang_up(*_):
    raise ConnectionResetError


def test_a_login_that_hangs_costs_nothing(ask, serve):
    cloud, _ = serve(VERTEX)
    cloud.login_delay_s = 1
    error = ask.failing(Model(VERTEX, timeout_s=0.1))
    assert (error.kind, error.billed) == ("unavailable", False)


@pytest.mark.parametrize("spec", EACH_CLOUD)
def test_a_worker_starts_while_the_login_service_is_down(ask, serve, no_waits, spec):
    cloud, model = serve(spec, Answer("Hi"))
    cloud.login_status = 503
    assert list(secrets_of(model)) == []
    ask.providers.prepare(model)
    cloud.login_status = 200
    assert ask(model).turn.answer == "Hi"


@pytest.mark.parametrize(
    ("spec", "change", "advice"),
    [
        (AZURE, {"AZURE_OPENAI_ENDPOINT": None}, "set AZURE_OPENAI_ENDPOINT"),
        (AZURE, {"AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential"}, "Set AZURE_OPENAI_API_KEY"),
        ("azure:support-prod", {}, "price=Price.*has the name of its model"),
        ("azure:claude-sonnet-5-6", {}, "anthropic:claude-sonnet-5-6"),
        (INVOKED, {"AWS_REGION": None}, "set AWS_REGION"),
        (INVOKED, {"AWS_CONTAINER_CREDENTIALS_FULL_URI": None}, "give the worker AWS credentials"),
        (INVOKED, {"AWS_PROFILE": "nope"}, "nope"),
        (INVOKED, {"AWS_REGION": "us-gov-west-1"}, "No price is known.*GovCloud"),
        (GPT_OSS, {"AWS_REGION": "eu-west-2"}, "No price is known"),
        (OWN_ARN, {}, "price=Price.*your own ARNs"),
        (VERTEX, {"CLOUD_ML_REGION": None}, "set CLOUD_ML_REGION"),
        (VERTEX, {"GOOGLE_APPLICATION_CREDENTIALS": "/nonexistent"}, "application-default login"),
    ],
)
def test_what_is_missing_is_named_at_load(serve, env, spec, change, advice):
    serve(spec)
    env(**change)
    with pytest.raises(SetupError, match=advice):
        TestFleet(Agent("support", model=spec))


def test_a_machine_outside_azure_has_no_login_rather_than_an_outage(serve, env, no_waits):
    cloud, model = serve(AZURE)
    cloud.close()
    env(IDENTITY_ENDPOINT=None, AZURE_POD_IDENTITY_AUTHORITY_HOST=cloud.url)
    env(AZURE_TOKEN_CREDENTIALS="prod")
    with pytest.raises(SetupError, match="Set AZURE_OPENAI_API_KEY"):
        list(secrets_of(model))


def test_a_missing_project_is_named_at_load(serve, env):
    serve(VERTEX)
    env(OWN_KEY=KEY)
    with pytest.raises(SetupError, match="set GOOGLE_CLOUD_PROJECT"):
        TestFleet(Agent("support", model=Model(VERTEX, api_key_env="OWN_KEY")))


@pytest.mark.parametrize(
    "spec",
    [
        "azure:",
        "azure:a/b",
        "bedrock:amazon.nova-pro-v1:0",
        "bedrock:claude-sonnet-5-6",
        "vertex:x",
    ],
)
def test_an_id_that_no_sdk_serves_is_refused(spec):
    with pytest.raises(ValueError, match=f"is not a model: write.*{spec.partition(':')[0]}:"):
        Model(spec)


@pytest.mark.parametrize("spec", ["azure:x", *EACH_ROUTE])
def test_a_model_is_stored_as_it_was_written(spec):
    stored = Model(spec).model_dump_json()
    assert Model.model_validate_json(stored) == Model(spec)
    assert json.loads(stored)["spec"] == spec


@pytest.mark.parametrize("spec", EACH_CLIENT)
@pytest.mark.parametrize("kind", ["rate_limit", "unavailable", "overflow"])
def test_an_http_error_is_classified_and_free(ask, serve, spec, kind):
    cloud, model = serve(spec, Failure(kind))
    error = ask.failing(model)
    assert (error.kind, error.billed, len(cloud.paths)) == (kind, False, 1)


@pytest.mark.parametrize(
    "step",
    [
        Answer("Hi", breaks="drop"),
        Answer("Hi", breaks="end"),
        Answer("Hi", breaks="silence"),
        Raw([chunk_frame({"type": "ping"})[:-4] + b"junk"]),
    ],
)
def test_a_broken_binary_stream_is_an_outage(ask, serve, step):
    cloud, model = serve(INVOKED, Answer("Hi"), step)
    ask(model)
    error = ask.failing(Model(INVOKED, idle_timeout_s=0.5))
    assert (error.kind, error.billed, len(cloud.requests)) == ("unavailable", True, 2)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("throttlingException", "rate_limit"), ("modelStreamErrorException", "unavailable")],
)
def test_an_exception_frame_is_classified(ask, serve, name, kind):
    _, model = serve(INVOKED, Raw([exception_frame(name, "Not now.")]))
    error = ask.failing(model)
    assert (error.kind, "Not now." in str(error)) == (kind, True)


@pytest.mark.parametrize(
    ("spec", "region", "base_url", "usd_per_million"),
    [
        (AZURE_CHAT, None, None, 3),
        ("bedrock:global.anthropic.claude-sonnet-5-6", None, None, 2),
        (PROFILE_ARN, None, None, 2),
        (MANTLE, None, None, 2.2),
        (INVOKED, None, None, 3.3),
        ("bedrock:anthropic.claude-haiku-4-5", None, None, 1.1),
        (GPT, None, None, 2.2),
        (VERTEX, "global", None, 3),
        (VERTEX, "us-east5", None, 3.3),
        (VERTEX, None, None, 3.3),
        (VERTEX, "global", "https://europe-west1-aiplatform.googleapis.com/v1", 3.3),
        (VERTEX, "us-east5", "https://aiplatform.googleapis.com/v1", 3),
        ("vertex:claude-sonnet-4@20250514", "us-east5", None, 3),
        ("vertex:google/gemini-2.5-flash", "us-east5", None, 0.3),
    ],
)
def test_a_region_s_premium_is_charged_and_held(env, spec, region, base_url, usd_per_million):
    env(CLOUD_ML_REGION=region)
    model = complete(Model(spec, base_url=base_url))
    cost = cost_micros(model, Usage(input_tokens=1000, output_tokens=0))
    assert cost == round(usd_per_million * 1000)
    rates = highest_rates(model, 1000)
    worst = Usage(input_tokens=1000, cache_write_tokens=1000, output_tokens=1000)
    assert cost_micros(model, worst) <= (rates.input + rates.output) * 1000


def test_a_given_price_has_no_premium():
    model = Model("azure:support-prod", price=Price(input=1, output=2), context_window=9000)
    assert cost_micros(complete(model), Usage(input_tokens=10, output_tokens=10)) == 30


@pytest.mark.parametrize(
    ("spec", "variable", "values"),
    [
        (AZURE, "AZURE_OPENAI_ENDPOINT", ["https://a.example.com", "https://b.example.com"]),
        (INVOKED, "AWS_REGION", ["us-east-1", "us-west-2"]),
        (VERTEX, "CLOUD_ML_REGION", ["global", "eu"]),
        (VERTEX, "GOOGLE_CLOUD_PROJECT", ["a", "b"]),
    ],
)
def test_each_endpoint_has_its_own_rate_limits(env, spec, variable, values):
    accounts = set()
    for value in values:
        env(**{variable: value})
        accounts.add(credential_id(Model(spec), "pepper"))
    assert len(accounts) == 2
