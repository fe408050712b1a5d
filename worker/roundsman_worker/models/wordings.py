"""The codes and words in which hosts report each kind of error. All patterns ignore case."""

from typing import NamedTuple

from roundsman.core.log.transcript import ModelErrorKind


class Rule(NamedTuple):
    """One kind of error, and how to recognise it. Either a code or the wording is enough."""

    kind: ModelErrorKind
    codes: str
    """Matches the whole of a code, or the status."""
    wording: str
    is_rejection: bool = True
    """Whether the model cannot have begun."""


# A whole count of tokens: not the start of "128k", "1.5" or "128 000", nor a size in other units.
_COUNT = r"(?P<count>\d{1,3}(,\d{3}){1,3}|\d{1,12})(?!\w|[., ]\d| (char|byte|[km]i?b?\b))"
_CAP = r"max(imum)?[_ ]?(completion|output|new)?[_ ]?tokens"

OVERFLOW = "|".join(
    [
        r"max(imum)? (context|prompt) length (is|of)\b",  # OpenAI and its many imitators
        r"(exceed(s|ed)?|(longer|greater|larger) than) ([\w'\u2019]+ ){0,4}"
        r"(context (length|window|size|limit)|(model|input|sequence) length)",
        r"context[ _]?(length|window|size)[ _]?(has been |is )?exceed",
        r"tokens,? but the \w+ context (size|window) is",
        r"\b(prompt|input) (\(.{1,40}\) )?(is )?too long",  # Anthropic, Bedrock, Ollama
        r"reduce the length of the (input )?(messages|prompt)",  # Groq, Cerebras
        r"(input|prompt) token(s| count).{0,30} exceeds? (the |model )?(max|limit|\d)",  # Google
        r"input token count is \d+ but model only supports",  # Vertex
        r"input tokens exceed the configured limit",  # OpenAI
        r"too many (input tokens|total text bytes)",  # Bedrock
        r"too large for model with \d",  # Mistral
        r"too many tokens: (total number|size limit)",  # Cohere
        r"exceeded model token limit",  # Moonshot
        r"prompt (exceeds max|超长)|tokens in request more than max",  # Z.ai
        r"range of input length should be",  # DashScope
        r"max tokens of \d+ exceeded",  # Snowflake
        r"inputs\W? (tokens \+ \W?max_new_tokens\W? must be|must have less than)",  # TGI, Together
        r"input length.{0,30} exceeds the maximum allowed length",  # SGLang
        r"context length (is|of) only|n_keep.{0,20}>= n_ctx",  # vLLM, LM Studio
        r"max_tokens must be at least 1, got -",  # NVIDIA takes the prompt from the window
        r"(content|output)'?: string too long",  # OpenAI's limit on one message
        r"request (body |entity )?too large|request payload size exceeds",
    ]
)

NO_CACHING = r"(did not allow|not have access to explicit) prompt caching"

# The first match wins, since hosts also call a spent quota a rate limit, a rate limit a spent
# quota, and nearly everything an invalid request.
RULES = [
    # The model wrote something that its server could not parse. It may do better next time.
    # This is first because the message may quote what the model wrote.
    Rule(
        "unavailable",
        r"tool_use_failed|json_validate_failed|output_parse_failed|malformed_function_call",
        r"(error parsing|failed to parse) (tool call|input at pos)|model produced invalid",
        is_rejection=False,
    ),
    # A list of invalid fields, which may quote the conversation.
    Rule("refused", r"", r"'loc': [(\[]"),
    # Bedrock calls this a lack of access, though the same request without cache marks is let in.
    Rule("refused", r"", NO_CACHING),
    # A filter on the input, then one that may have been on the output.
    Rule(
        "refused",
        r"invalid_prompt",
        r"filtered due to the prompt|(input|prompt) was flagged|\binput data may contain inappro",
    ),
    Rule(
        "refused",
        r"content_?filter\w*|\w+_policy(_violation)?|data_?inspection_?failed|1301",
        r"content (management|filtering) policy|inappropriate content|content exists risk"
        r"|^token limit reached",
        is_rejection=False,
    ),
    Rule(
        "billing",
        r"402|credit_balance_exhausted|billing_\w+|\w*(spend|usage)_limit_(exceeded|reached)"
        r"|exceeded_current_quota_error|budget_exceeded|arrearage|1113",
        r"credit balance is too low|reached your specified .{0,40}usage limits"
        r"|insufficient (account )?(balance|credits|funds)|余额不足|no credits remaining"
        r"|(credits|balance) (are|is) depleted|monthly spending (limit|cap)|requires more credits"
        r"|budget has been exceeded|free allocated quota exceeded|payment is past due"
        r"|requires billing to be enabled"
        # A limit of nothing: the plan does not include the model.
        r"|(metric: \S{1,200}|\(\w{3,4}\):) limit:? 0\b|rate limit.{0,80} of 0 (input|output|per)"
        r"|quota_limit_value=0\b",
    ),
    Rule(
        "overflow",
        r"413|(model_)?context_(length_|window_)?exceeded|exceed_context_size_error"
        r"|request_too_large|tokens_limit_reached|1261",
        OVERFLOW,
    ),
    # Google and DashScope word a limit per minute as OpenAI words a spent quota.
    Rule(
        "rate_limit",
        r"resource_exhausted",
        r"gemini-api/docs/rate-limits|quota exceeded for|error-code#token-limit"
        r"|allocated quota exceeded, please increase",
    ),
    Rule("billing", r"insufficient_quota", r"exceeded your current quota"),
    Rule(
        "rate_limit",
        r"429|rate_?limit\w*|too_?many_?requests\w*|throttl[\w.]+|slow_down"
        r"|(ramp|request)_limit_exceeded|(token|request)_quota_exceeded|servicequotaexceeded\w*",
        r"rate.limit(ed| reached| exceeded)|(exceed|reached).{0,60} rate limit|too many requests"
        r"|too many tokens( per day)?, please wait|throttlingexception|per minute limit exceeded"
        r"|resource.?(has been )?exhausted|daily free allocation|^rate limit"
        r"|\(actual/limit\)",
    ),
    Rule(
        "no_such_model",
        r"model_not_(found|available)|model_decommissioned|(unknown|invalid)_model"
        r"|deploymentnotfound|endpoint_not_found",
        r"(^|; )model: \S+$|\bmodel (\S{1,200} )?(does not exist|(was |is )?not found)"
        r"|\bmodels/\S{1,200} is not found|has been decommissioned"
        r"|not a valid model|(unknown|invalid|no such) model( name|[:.,]| \W|$)"
        r"|model not exist|model identifier is invalid|on-demand throughput isn.t supported"
        r"|not allowed to use publisher model|not found for account|no models loaded",
    ),
    Rule(
        "auth",
        r"401|403|(authentication|permission)_?error|invalid_api_key|api_key_invalid"
        r"|unauthenticated|unauthorized|permission_denied|invalid_grant"
        r"|(accessdenied|expiredtoken|unrecognizedclient|incompletesignature)(exception)?",
        r"(incorrect|invalid) api.key|api key (not valid|expired)|pass a valid api key"
        r"|security token included in the request is|token (has|is) expired",
    ),
    # No room for the request just now. A host that calls this a 429 has matched above.
    Rule(
        "unavailable",
        r"503|529|\w*overloaded\w*|no_?capacity|queue_exceeded|unavailable(_error)?"
        r"|(service_?unavailable|modelnotready)\w*",
        r"\boverloaded\b|(at|out of|over|no) capacity|capacity (temporarily )?exceeded"
        r"|experiencing high (demand|traffic)|server (is )?(too )?busy"
        r"|^loading model|is currently loading|degraded function",
    ),
]

# What follows decides an error that no rule matches.
PERMANENT = (
    r"jinja|raise_exception|(chat|prompt) template|template ?error"
    r"|does not support|\bnot supported|requires more system memory"
    r"|schema conversion failed|(parse|custom) grammar"
)
"""Wording of a failure that would happen again, though local servers report it as a 500."""
INVALID_REQUEST = (
    r"invalid_\w+|bad_?request\w*|validation(_error|exception)?|unsupported_\w+|failed_precondition"
    r"|(\w+_)?not_found(_error)?|(\w+_)?image(_\w+)?|data_residency_mismatch"
)
"""The codes of a refused request, for an error that comes with no status."""
INTERRUPTED = r"timed? ?out|connection (was )?(reset|closed|lost|error)|disconnect|mid.?stream"
"""Wording of a failure that can come while the model is at work."""

# Each pattern of the tables below has the limit in its group `count`.
CONTEXT_WINDOWS = [
    rf"context length (is|of) only {_COUNT}",  # vLLM, LM Studio
    rf"max(imum)? (allowed )?(context|prompt|model|input|sequence) length( is| of|:)? \(?{_COUNT}",
    rf"maximum context length of \S{{1,99}} is {_COUNT}",  # SambaNova
    rf"(model's|model|available|configured|exceeds?|the) \(?context (length|window|size)"
    rf"( limit)?( is| of)?( only)? \(?{_COUNT}(?!.{{0,12}} (exceed|is ))",
    rf"\d tokens > {_COUNT} maximum",  # Anthropic
    rf"context limit: [\d,]+ \+ [\d,]+ > {_COUNT}",
    rf"(tokens allowed|model maximum|maximum allowed length) \(?{_COUNT}",  # Google, Mantle, SGLang
    rf"(model only supports up to|exceed the configured limit of) {_COUNT}",  # Vertex, OpenAI
    rf"max input tokens[:=] ?{_COUNT}",  # Bedrock, LiteLLM
    rf"model with {_COUNT} maximum context",  # Mistral
    rf"while limit is {_COUNT}",  # Cerebras
    rf"token(s| count).{{0,40}} (cannot exceed|exceeds the limit of) {_COUNT}",  # Cohere
    rf"model token limit:? {_COUNT}",  # Moonshot
    rf"input length should be \[\d, ?{_COUNT}",  # DashScope
    rf"max tokens of {_COUNT} exceeded",  # Snowflake
    rf"max size: {_COUNT} tokens",  # GitHub Models
    rf"(max_new_tokens\W? must be <=|inputs\W? must have less than) {_COUNT}",  # TGI, Together
    rf"\bn_ctx\W{{1,3}}{_COUNT}",  # llama.cpp, LM Studio
]
TOKENS_PER_MINUTE = [
    rf"(?<!output )tokens per min(ute)?( \(I?TPM\))?[:.] limit:? {_COUNT}",  # OpenAI, Groq
    rf" of {_COUNT} (input |prompt )?tokens per minute",  # Anthropic
    rf"limit of {_COUNT} per 60s exceeded for \w{{0,40}}Minute(Uncached)?(Input)?Tokens",  # Azure
    rf"InputTokens\w{{0,40}}PerMinute\S{{0,40}} quotaValue={_COUNT}",  # Google
    # Google's name for the metric is the same for a day as for a minute.
    rf"\A(?!.*PerDay).*?input_token_count, limit: {_COUNT}",
    rf"\bTPM rate limit, current: ?\d+, limit: ?{_COUNT}",  # Moonshot
    rf"(?<!output )tokens per minute \(actual/limit\): \d+/{_COUNT}",  # xAI
    rf"\bI?TPM limit of {_COUNT}",  # Databricks
    rf"\A(?!.*_otpm).*?limit type: tokens\. current limit: {_COUNT}",  # LiteLLM
]
OUTPUT_CAPS = [
    rf"{_CAP}: [\d,]+ > {_COUNT}",  # Anthropic
    rf"{_CAP}[^;]{{0,90}}?(at most|less (than )?or equal to|<=|limited to|model limit of"
    rf"|maximum output tokens|greater than max_model_len=(max_total_tokens=)?) ?[`(]?{_COUNT}",
    rf"{_CAP}[^;]{{0,60}}?\[\d, ?{_COUNT}\]",  # DeepSeek, DashScope, Z.ai
    rf"{_CAP}[^;]{{0,90}}?\(inclusive\) to {_COUNT} \((?P<exclusive>ex)?(in)?clusive\)",  # Google
    rf"does not support max tokens > {_COUNT}",  # MiniMax
    rf"request too large.{{0,200}} output tokens per minute \(OTPM\): limit {_COUNT}",  # Groq
]

REQUESTED_TOKENS = rf"tokens per (min|day).{{0,70}} requested:? {_COUNT}"
"""The size of a request that met a rate limit."""
DELAY = r"(try again|retry|wait)( in| after)? (?=\d)|(retryDelay|retry_after|estimated_time)="
"""What comes before the time to wait."""

# Refusals that an adapter can repair, by changing the request.
UNKNOWN_FIELD = (
    r"(unknown|unrecogni[sz]ed|unexpected|unsupported|extra)[ _](\w+ )?(field|param|argument|input)"
    r"|property \S{1,99} is unsupported|unknown name|extra_forbidden|extraneous key"
    r"|additional ?propert(y|ies).{0,80}not (allowed|permitted)|unrecogni[sz]ed key"
    r"|(argument|parameter)s? not supported|does not support parameters"
)
UNSUPPORTED = r"(not|n't|\bun) ?support|deprecated|no endpoints found that support"
CALLS_NEED_TOOLS = (
    r"toolConfig field must be defined|blocks must define \W?tools|without \W?tools=?\W? param"
)
NEEDS_MAX_COMPLETION_TOKENS = r"(use|instead).{0,20}max_completion_tokens"
LONG_DESCRIPTION = r"function\.description\W+string too long"
THINKING_REJECTED = r"bound to a different conversation|invalid \W?signature\W? in \W?thinking"
THINKING_EXPECTED = r"expected \W?thinking\W? or \W?redacted_thinking|must start with a thinking"
REASONING_REJECTED = r"invalid_encrypted_content|was provided without its required"
PREVIOUS_RESPONSE = "previous.response"
NOT_FOUND = "not.found|expired"
NINE_CHARACTER_IDS = r"tool.call.id.{0,160}(length (of )?9\b|\b9 (alphanumeric )?char)"
USER_AFTER_TOOL = (
    r"role \W?user\W? after role \W?tool|roles must alternate"
    r"|conversation blocks and tool result blocks cannot"
)
NO_SYSTEM_ROLE = (
    r"system\W? (role|message|prompt|instruction)s? (is |are )?(not |un)(supported|allowed|enabled)"
    r"|role\W{1,3}system\W? is (not |un)supported|developer instruction is not enabled"
    r"|(not|n't) support (the )?\W?system\b|only user and assistant roles are supported"
    r"|unsupported role\W{1,3}system"
)
_FILE = r"(?<![a-z])(input_)?(image|vision|multi.?modal|pdf|document|(?<!model )file)s?(?![a-z])"
FILES_REJECTED = (
    rf"(not|n't|no endpoints found that) (support|accept)s? (\S{{1,20}} ){{0,2}}\W?{_FILE}"
    rf"|{_FILE}[\w ']{{0,30}} (not |un|only )(supported|allowed|enabled)"
    rf"|(invalid|unsupported|too many|unknown variant|unknown part type)[ _:`']{{1,3}}{_FILE}"
    rf"|(not|unable to|failed to) (process|decode|load|identify) (\w+ ){{0,2}}{_FILE}"
    r"|not a (multi.?modal|vision) model|(at most|up to) \d+ image|image_parse_error"
    r"|\bimages? (\w+ ){0,3}(exceeds?|too large)|maximum of \d+ pdf pages|pdf specified"
    r"|required for image input|invalid value: 'file'|input tag '(image|file)"
    r"|unsupported content\[\]\.type"
)
NULL_CONTENT = (
    r"\bcontent\b.{0,80}(\b(got|was|received|is|be|type:?) (null|none)\b|not nullable)"
    r"|\bcontent\W? (field )?(must be a string or an array|is required)|\bcontent: field required"
    r"|\bcontent: none is not an allowed|invalid message content type: <nil>"
    r"|expected 'content'|missing field \W?content"
)
_REASONING = r"\breasoning(_content|_details)?\b"
REASONING_FIELD_REJECTED = (
    rf"{_REASONING}\W{{0,4}}(is (not |un)(supported|allowed|permitted)|was unexpected)"
    rf"|{_REASONING}\W{{0,4}}(msg\W{{1,4}})?(extra (input|field)|unknown field)"
    r"|(unknown|unrecogni[sz]ed|unexpected|unsupported|extra) "
    rf"(field|param|propert|key|name|input)[\w ,()]{{0,40}}:? \S{{0,40}}{_REASONING}"
    r"|(invalid|unknown|unsupported) (content type|variant|part type)\W{1,4}thinking"
)
REPAIRABLE = (
    UNKNOWN_FIELD,
    CALLS_NEED_TOOLS,
    NINE_CHARACTER_IDS,
    USER_AFTER_TOOL,
    NO_SYSTEM_ROLE,
    FILES_REJECTED,
    NULL_CONTENT,
    REASONING_FIELD_REJECTED,
)
