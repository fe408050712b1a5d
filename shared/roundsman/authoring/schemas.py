"""Validates a tool's arguments against a JSON schema that was not made from its function."""

import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any

from jsonschema import (
    Draft3Validator,
    Draft4Validator,
    Draft7Validator,
    Draft202012Validator,
    FormatChecker,
    SchemaError,
    ValidationError,
    validators,
)
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from pydantic_core import SchemaError as PatternError
from pydantic_core import SchemaValidator, core_schema
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from roundsman.authoring.functions import (
    Docstring,
    bound_keywords,
    open_parameters,
    parameter_types,
)
from roundsman.authoring.signature import Arguments, BadArguments, Signature, meaning
from roundsman.core.errors import SetupError
from roundsman.core.secret_paths import JsonPath, has_secrets, leaves
from roundsman.core.values import Json, copied, one_line, storable

CONTEXT = "\0context"
"""The name under which the context is passed beside the arguments."""
MAX_WHY_CHARS = 300

_OLD_DRAFTS: tuple[Any, ...] = (Draft7Validator, Draft4Validator, Draft3Validator)
_NO_REMOTE_REFS: Registry[Any] = Registry()


class SchemaSignature(Signature):
    """The parameters of a tool whose calls go to a server."""

    def __init__(self, description: str, schema: dict[str, Json], context_type: type) -> None:
        self.context_parameter, self.context_type = CONTEXT, context_type
        self.description = description
        draft = _draft_of(json.dumps(schema)) or Draft202012Validator
        named = {} if draft is Draft202012Validator else {"$schema": draft.ID_OF(draft.META_SCHEMA)}
        self.schema = {"properties": {}} | schema | named
        self.has_secrets = has_secrets(self.schema)
        self._validator = validator_of(self.schema)

    def read(self, arguments: dict[str, Json]) -> Arguments:
        if error := best_match(self._validator.iter_errors(arguments)):
            path = ".".join(map(str, error.absolute_path))
            why = error.message
            if self.has_secrets or len(why) > MAX_WHY_CHARS:  # it quotes the value
                why = one_line(f"breaks {error.validator}: {error.validator_value}", MAX_WHY_CHARS)
            raise BadArguments(f"{path}: {why}" if path else why)
        return Arguments(copied(arguments), meaning(arguments))

    def omitted(self, arguments: dict[str, Json]) -> dict[JsonPath, Any]:
        """The defaults that the server has listed. It may change them at any time."""
        return {
            (name,): schema["default"]
            for name, schema in self.schema["properties"].items()
            if name not in arguments and isinstance(schema, dict) and "default" in schema
        }

    def check_fits(
        self, hook: Callable[..., Any], role: str, *leading: str, some: bool = False
    ) -> None:
        """Check nothing, since a server's tools may change. A rule that fails asks for a review."""


class FunctionSchemaSignature(SchemaSignature):
    """The parameters of `Tool.from_schema`: a schema, and a function that takes its fields."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        description: str | None,
        schema: dict[str, Json],
        context_type: type,
    ) -> None:
        if problem := schema_problem(schema):
            raise SetupError(f"Tool {name}: {problem}.")
        if description is None:
            doc, fields = Docstring.of(function), schema.get("properties", ())
            entries = (f"{name}: {text}" for name, text in doc.parameters.items() if name in fields)
            description = "\n".join([doc.description, *entries])
        super().__init__(description, storable(schema), context_type)
        self._tool, self._names = name, list(self.schema["properties"])
        self.context_parameter = None
        try:
            hints = parameter_types(function)
        except NameError as error:
            raise SetupError(
                f"Tool {name} has an annotation that cannot be read: {error}."
            ) from None
        for parameter, hint in hints.items():
            self._take_as_context(parameter, hint)
        self._hidden = {self.context_parameter, *bound_keywords(function)}
        parameters = open_parameters(function)
        self._takes = inspect.Signature([p for n, p in parameters.items() if n not in self._hidden])
        if problem := self._misfit(dict.fromkeys(self._names), self._takes.bind_partial):
            raise SetupError(f"Tool {name}: its function does not fit its schema: {problem}.")

    def read(self, arguments: dict[str, Json]) -> Arguments:
        """The schema's defaults are filled in, since they are what the model was told."""
        defaults = {str(name): copied(value) for (name,), value in self.omitted(arguments).items()}
        values = super().read(arguments).values | defaults
        if problem := self._misfit(values, self._takes.bind):
            raise BadArguments(problem)
        return Arguments(values, meaning(values))

    check_fits = Signature.check_fits

    def _misfit(self, values: dict[str, Json], bind: Callable[..., object]) -> str | None:
        try:
            bind(**values)
        except TypeError as error:
            return str(error)
        hidden = [name for name in values if name in self._hidden]
        return f"got an unexpected keyword argument {hidden[0]!r}" if hidden else None


def validator_of(schema: dict[str, Json], formats: FormatChecker | None = None) -> Validator:
    """A validator that is safe for anyone's schema: it fetches nothing, and never backtracks."""
    written = json.dumps(schema)
    draft = _draft_of(written) or Draft202012Validator
    dialect = _with_safe_patterns(draft, "patternProperties" in written)
    validator: Validator = dialect(
        _in_one_dialect(schema), registry=_NO_REMOTE_REFS, format_checker=formats
    )
    return validator


def schema_problem(schema: Json) -> str | None:
    """Why a schema cannot be used for a tool's arguments, if it cannot."""
    try:
        return _problem_in(json.dumps(storable(schema)))
    except ValueError as error:
        return f"in its schema, {error}"


@lru_cache(maxsize=1024)  # every run checks the schemas that its servers list
def _problem_in(written: str) -> str | None:
    schema = json.loads(written)
    if not isinstance(schema, dict) or "object" not in str(schema.get("type", "object")):
        return "its schema must describe an object"
    if _draft_of(written) is None:
        return "its schema is not valid"
    try:
        resolver = _NO_REMOTE_REFS.resolver_with_root(DRAFT202012.create_resource(schema))
        for path, value in leaves(schema):
            if path and path[-1] == "$ref" and isinstance(value, str):
                resolver.lookup(value)
    except Unresolvable:
        return "its schema refers to something outside itself"
    except (TypeError, ValueError, AttributeError):
        return "its schema is not valid"
    return None


@lru_cache(maxsize=1024)
def _draft_of(written: str) -> Any:
    """The draft that a schema is valid in. Many use an older one, and do not say so."""
    schema = json.loads(written)
    with suppress(TypeError, AttributeError):  # its `$schema` is no text
        named = validators.validator_for(schema, default=Draft202012Validator)
        draft: Any
        for draft in (named, *_OLD_DRAFTS):
            with suppress(SchemaError):
                draft.check_schema(schema, format_checker=None)
                return draft
    return None


def _in_one_dialect(schema: Json) -> Json:
    """Drop nested `$schema` keys, which would switch to a validator with unsafe patterns."""
    if isinstance(schema, dict):
        names = (
            name for name in schema if not (name == "$schema" and isinstance(schema[name], str))
        )
        return {name: _in_one_dialect(schema[name]) for name in names}
    return list(map(_in_one_dialect, schema)) if isinstance(schema, list) else schema


@cache
def _with_safe_patterns(dialect: Any, has_patterned_names: bool) -> Any:
    """A validator whose patterns run in linear time. One that backtracks would block the loop."""
    checks: dict[str, Callable[..., object]] = {
        "pattern": _match,
        "patternProperties": _check_patterned,
        "additionalProperties": partial(_check_extra, dialect.VALIDATORS["additionalProperties"]),
    }
    if has_patterned_names:  # left for the server to check
        checks["unevaluatedProperties"] = lambda *_: ()
    return validators.extend(dialect, checks)  # type: ignore[no-untyped-call]


def _match(_validator: Any, pattern: str, value: Json, _schema: Json) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _may_match(pattern, value):
        yield ValidationError(f"does not match {pattern!r}")


def _check_patterned(
    validator: Any, schemas: dict[str, Json], value: Json, _schema: Json
) -> Iterator[ValidationError]:
    for pattern, schema in schemas.items():
        if isinstance(value, dict) and (matcher := _matcher(pattern)):
            for name in filter(matcher.isinstance_python, value):
                yield from validator.descend(value[name], schema, path=name)


def _check_extra(
    usual: Any, validator: Any, allowed: Json, value: Json, schema: dict[str, Json]
) -> Iterator[ValidationError]:
    """Check `additionalProperties` without giving any pattern to `re`."""
    if isinstance(value, dict):
        patterns = schema.get("patternProperties", ())
        covered = {name for name in value for pattern in patterns if _may_match(pattern, name)}
        known = covered.union(schema.get("properties", ()))
        yield from usual(validator, allowed, value, {"properties": known})


def _may_match(pattern: str, text: str) -> bool:
    matcher = _matcher(pattern)
    return matcher is None or matcher.isinstance_python(text)


@lru_cache(maxsize=1024)
def _matcher(pattern: str) -> SchemaValidator | None:
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern))
    except PatternError:
        return None  # such as a look-ahead, which is left for the server to check


def misfit(schema: dict[str, Json] | None, value: Json) -> str | None:
    """Why a value does not fit a schema that pydantic wrote, if it does not."""
    if not schema:
        return None
    validator = validator_of(schema, Draft202012Validator.FORMAT_CHECKER)
    if (error := best_match(validator.iter_errors(value))) is None:
        return None
    path = ".".join(map(str, error.absolute_path))
    return one_line(f"{path}: {error.message}" if path else error.message, MAX_WHY_CHARS)
