"""Which of a user's options are refused, and what Claude Code is given in place of the rest."""

from dataclasses import replace
from pathlib import Path

from claude_agent_sdk import AgentDefinition, ClaudeAgentOptions

from roundsman.core.errors import SetupError
from roundsman.harnesses.claude_code.tools import (
    MACHINE_TOOLS,
    SERVER,
    STAND_INS,
    Toolbox,
    named_by,
)

_SESSIONS = "A run keeps its own conversation: send it a message, or submit a job with history=."
_FILES = "It would load code or settings from the worker's disk. Put the text in system_prompt."
_REFUSED = {
    "continue_conversation": _SESSIONS,
    "resume": _SESSIONS,
    "session_store": _SESSIONS,
    "setting_sources": _FILES,
    "settings": _FILES,
    "skills": _FILES,
    "plugins": _FILES,
    "extra_args": "A flag could turn on what passes neither the meter nor the ledger.",
    "max_budget_usd": "Set Limits(max_cost_usd=) on the Agent, which knows the model's price.",
    "permission_prompt_tool_name": "Without it, a call that needs permission waits for a review.",
    "user": "Start the worker as that user.",
}
_REFUSED_IN_AGENTS = {
    "skills": _FILES,
    "memory": "It would be lost with the run. Add Memory() to the Agent's tools.",
    "mcpServers": "Put the server in mcp_servers, and name its tools in the sub-agent's tools.",
}
_NO_WEB = "Add a tool of your own that does it, or MCP(...), to the Agent's tools."
_REFUSED_TOOLS = {
    "WebFetch": _NO_WEB,
    "WebSearch": _NO_WEB,
    "Skill": _FILES,
    "AskUserQuestion": "Add ask_user to the Agent's tools.",
}
_MODES = (None, "default", "acceptEdits", "bypassPermissions", "dontAsk")
_DELEGATING_TOOLS = {"Agent", "Task"}


def check_options(options: ClaudeAgentOptions) -> None:
    """Raise `SetupError` for what would pass neither the meter nor the ledger."""
    if not isinstance(options, ClaudeAgentOptions):
        raise SetupError(f"ClaudeCode takes ClaudeAgentOptions, not {type(options).__name__}.")
    agents = (options.agents or {}).values()
    for holder, refused in [(options, _REFUSED), *((each, _REFUSED_IN_AGENTS) for each in agents)]:
        for name, advice in refused.items():
            if getattr(holder, name):
                raise SetupError(f"ClaudeCode: the option {name} is not supported. {advice}")
    if (options.hooks or {}).get("PermissionRequest"):
        raise SetupError(
            "ClaudeCode: a PermissionRequest hook races with the answer to its prompt, so its "
            "decision could be lost. Use can_use_tool or a PreToolUse hook."
        )
    for mode in [options.permission_mode, *(agent.permissionMode for agent in agents)]:
        if mode not in _MODES:
            raise SetupError(
                f"ClaudeCode: the permission mode {mode!r} is not supported. Use 'default', and "
                "say in rules which calls need approval."
            )
    for name in sorted(_asked_for(options) & _REFUSED_TOOLS.keys()):
        raise SetupError(
            f"ClaudeCode: the built-in tool {name} would not pass the ledger, so take it out of "
            f"the options. {_REFUSED_TOOLS[name]}"
        )
    denied = [rule for agent in agents for rule in agent.disallowedTools or ()]
    for rule in [*options.allowed_tools, *options.disallowed_tools, *denied]:
        if "(" in rule and not rule.endswith(("()", "(*)")):
            raise SetupError(
                f"ClaudeCode: the rule {rule!r} is not supported. Name the whole tool, and check "
                "its arguments in a PreToolUse hook or the Agent's policy."
            )


def why_a_sandbox(options: ClaudeAgentOptions) -> str | None:
    """Why the options need a sandbox, if they do."""
    if needed := sorted(_asked_for(options) & MACHINE_TOOLS.keys()):
        return f"its options ask for {', '.join(needed)}, which would run on the worker's host"
    return None


def for_the_child(options: ClaudeAgentOptions, toolbox: Toolbox) -> ClaudeAgentOptions:
    """The options that make the command line. One that is not named here has no effect."""
    asked = _asked_for(options)
    delegates = asked & _DELEGATING_TOOLS and not _DELEGATING_TOOLS & {*options.disallowed_tools}
    prompt = options.system_prompt
    if isinstance(prompt, dict) and prompt["type"] == "file":
        prompt = {"type": "file", "path": str(Path(options.cwd or "", prompt["path"]).absolute())}
    return ClaudeAgentOptions(
        cli_path=options.cli_path,
        system_prompt=prompt,
        max_turns=options.max_turns,
        output_format=options.output_format,
        include_partial_messages=options.include_partial_messages,
        tools=["Agent"] if delegates else [],
        mcp_servers=toolbox.servers,
        allowed_tools=[f"mcp__{SERVER}__{name}" for name in _allowed(options, toolbox)],
        permission_mode="dontAsk" if options.permission_mode == "dontAsk" else "default",
        permission_prompt_tool_name="stdio",
        strict_mcp_config=True,
        setting_sources=[],
        extra_args={"no-session-persistence": None},
    )


def sub_agents(options: ClaudeAgentOptions, toolbox: Toolbox) -> dict[str, AgentDefinition]:
    return {
        name: replace(agent, model=None, background=None, tools=_tools_of(agent, toolbox))
        for name, agent in (options.agents or {}).items()
    }


def _tools_of(agent: AgentDefinition, toolbox: Toolbox) -> list[str]:
    wanted = ["*"] if agent.tools is None else agent.tools
    return [
        name
        for name in [*toolbox.tools, "Agent"]
        if named_by(wanted, name) and not named_by(agent.disallowedTools or (), name)
    ]


def _allowed(options: ClaudeAgentOptions, toolbox: Toolbox) -> list[str]:
    """The tools that need no permission. Their rules in Roundsman still apply."""
    rules = [*options.allowed_tools, "Read"]
    if options.permission_mode == "bypassPermissions":
        rules += ["*"]
    elif options.permission_mode == "acceptEdits":
        rules += ["Write", "Edit"]
    if options.can_use_tool is None and options.permission_mode != "dontAsk":
        rules += STAND_INS  # nobody is to be asked about what stays in the sandbox
    own = [name for name, tool in toolbox.tools.items() if tool.is_own and name not in STAND_INS]
    return [name for name in toolbox.tools if name in own or named_by(rules, name)]


def _asked_for(options: ClaudeAgentOptions) -> set[str]:
    """The tools that the options name, and do not forbid."""
    names = [name for agent in (options.agents or {}).values() for name in agent.tools or ()]
    names += [*options.allowed_tools, *["Agent"] * bool(options.agents)]
    if isinstance(options.tools, list):
        names = options.tools
    elif options.tools is not None:  # the preset
        names += STAND_INS
    whole = {name.partition("(")[0] for name in names}
    return {name for name in whole if not named_by(options.disallowed_tools, name)}
