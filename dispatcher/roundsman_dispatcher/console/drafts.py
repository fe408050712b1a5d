"""What a person has typed on a page and not yet sent.

A page is one form, so every button posts all of its fields, and the next page can show them again.
A field is named `what:about`, as in `note:1-2` or `note:close`.
"""

from dataclasses import dataclass, field
from typing import Self

from roundsman.core.values import digest
from roundsman_dispatcher.console.guard import Form

CHOICES = ("verdict", "allow", "retry")
"""Fields that are picked, not typed."""


@dataclass
class Draft:
    typed: Form = field(default_factory=dict)
    _drawn: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, form: Form) -> Self:
        """A field that came filled in has a twin, `was:NAME`, with a digest of that value."""
        fields = (name for name in form if ":" in name and not name.startswith("was:"))
        blank = digest("")
        return cls({n: form[n] for n in fields if digest(form[n]) != form.get(f"was:{n}", blank)})

    def draw(self, name: str, default: str = "") -> str:
        """The value for a field that the page shows."""
        self._drawn.add(name)
        return self.typed.get(name, default)

    def is_about(self, about: str) -> bool:
        return any(name.endswith(f":{about}") for name in self.typed)

    def mark_sent(self, about: str, *names: str) -> None:
        for name in names:
            self.typed.pop(f"{name}:{about}", None)

    @property
    def left_over(self) -> Form:
        """Text that has no field on the page any more. Ask once the page is drawn."""
        return {
            name: text
            for name, text in self.typed.items()
            if name not in self._drawn and text.strip() and name.partition(":")[0] not in CHOICES
        }
