"""Finds the secrets in a job's command and environment, and keeps them out of its reports."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

HIDDEN = "***"
_SURELY_SECRET = re.compile(r"secret|passw(or)?d|passphrase|(^|_)(pass|pw|credentials?)$|._pwd$")
# These also have harmless meanings, as in --pad-token and --sort-key.
_MAYBE_SECRET = re.compile(
    r"token$|(^|_)(api|access|auth|private)?key(_id)?$|(^|_)(auth|pat|dsn|sig|signature|cookie)$"
)
_VALUE = r"""(?P<value>"[^"]+"|'[^']+'|[^\s"'&;|]+)"""
# A word of the command may itself be a shell's line, a URL, an override or some JSON.
_NAMED_VALUES = (
    re.compile(rf"""(?<![\w.-])(?=(?P<name>[\w.-]+)["']?(?:=|(?<=["']):\s*|:\s+){_VALUE})"""),
    re.compile(rf"(?<!\S)(?=(?P<name>--?[\w.-]+)\s+(?!-){_VALUE})"),
)
_UNNAMED_SECRETS = re.compile(
    r"://[^/\s:@]*:(?P<password>[^/\s]+)@|://(?P<user>[^/\s:@]{16,})@"
    r"|\b(?:Bearer|Basic) (?P<header>[\w.~+/=-]{5,})"
    r"|\b(?P<issued>(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-)[\w-]{20,}|AKIA\w{16})"
)
# To hide a shorter text wherever it occurs would garble the report.
_SHORTEST_SECRET = 4
_LONGEST_PLAIN_WORD = 11


@dataclass(frozen=True)
class Secrets:
    values: tuple[str, ...] = ()
    """The longest comes first, as one may hold another."""

    @classmethod
    def of(cls, command: Sequence[str], environment: Mapping[str, str]) -> "Secrets":
        named = [*environment.items(), *_options_in(command)]
        found = set()
        for text in (*command, *environment.values()):
            named += _named_values_in(text)
            found |= {match[match.lastgroup or 0] for match in _UNNAMED_SECRETS.finditer(text)}
        found |= {value for name, value in named if _is_secret_anywhere(name, value)}
        forms = {form for value in found for form in (value, unquote(value), repr(value)[1:-1])}
        long_enough = (form for form in forms if len(form) >= _SHORTEST_SECRET)
        return cls(tuple(sorted(long_enough, key=lambda value: (-len(value), value))))

    def hide(self, text: str) -> str:
        for value in self.values:
            text = text.replace(value, HIDDEN)
        return text

    def hide_in(self, data: Any) -> Any:
        """A copy of JSON-like data."""
        if isinstance(data, dict):
            return {key: self.hide_in(value) for key, value in data.items()}
        if isinstance(data, list | tuple):
            return [self.hide_in(item) for item in data]
        return self.hide(data) if isinstance(data, str) else data

    def shown_command(self, command: Sequence[str]) -> list[str]:
        """A value that follows a secret's name is hidden, however short or plain it is."""
        return [
            HIDDEN
            if _is_option_value(before, word) and _names_a_secret(before)
            else self._shown(word)
            for before, word in zip(["", *command], command, strict=False)
        ]

    def shown_environment(self, environment: Mapping[str, str]) -> dict[str, str]:
        return {
            name: HIDDEN if _names_a_secret(name) else self._shown(value)
            for name, value in environment.items()
        }

    def _shown(self, text: str) -> str:
        spans = [
            match.span("value")
            for pattern in _NAMED_VALUES
            for match in pattern.finditer(text)
            if _names_a_secret(match["name"])
        ]
        spans += [match.span(match.lastgroup or 0) for match in _UNNAMED_SECRETS.finditer(text)]
        return self.hide(_without(text, spans))


def _without(text: str, spans: Iterable[tuple[int, int]]) -> str:
    parts, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            parts += [text[done:start], HIDDEN]
        done = max(done, end)
    return "".join([*parts, text[done:]])


def _is_option_value(before: str, word: str) -> bool:
    return bool(re.fullmatch(r"--?[\w.-]+", before)) and not word.startswith("--")


def _options_in(command: Sequence[str]) -> Iterator[tuple[str, str]]:
    for before, word in zip(["", *command], command, strict=False):
        if _is_option_value(before, word):
            yield before, word
        # The shell has taken the quotes from a value with spaces in it.
        if whole := re.fullmatch(r"([\w.-]+)=(.+)", word, re.DOTALL):
            yield whole[1], whole[2]


def _named_values_in(text: str) -> Iterator[tuple[str, str]]:
    for pattern in _NAMED_VALUES:
        yield from ((m["name"], m["value"].strip("\"'")) for m in pattern.finditer(text))


def _normalised(name: str) -> str:
    return re.sub(r"[-.]|(?<=[a-z])(?=[A-Z])", "_", name.lstrip("-")).lower()


def _names_a_secret(name: str) -> bool:
    return any(pattern.search(_normalised(name)) for pattern in (_SURELY_SECRET, _MAYBE_SECRET))


def _is_secret_anywhere(name: str, value: str) -> bool:
    """Whether the value is also to be hidden where it stands alone, as in the job's output."""
    if value.lower() in ("true", "false", "none", "null"):
        return False
    if _SURELY_SECRET.search(_normalised(name)):
        return True
    is_plain = re.fullmatch(r"[a-z_]+|[\d.]+", value) and len(value) <= _LONGEST_PLAIN_WORD
    return _names_a_secret(name) and not is_plain
