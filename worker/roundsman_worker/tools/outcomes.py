"""How a call of users' code ended."""

from dataclasses import dataclass
from typing import Any, NoReturn


@dataclass(slots=True)
class Returned:
    value: Any

    def unwrap(self) -> Any:
        return self.value


@dataclass(slots=True)
class Raised:
    error: BaseException

    def unwrap(self) -> NoReturn:
        raise self.error
