"""Masks the secrets in a command line, and in text that may quote one."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Sequence

MASK = "***"
_SHORTEST_ECHO = 6  # a shorter secret would also match ordinary words of the text

_SECRET_WORD = re.compile(r".*(keys?|token|secrets?|passwords?|passwd|passphrase|credentials?)|pwd")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_VALUE = r"""(?P<value>"[^"\n]*"|'[^'\n]*'|[^\s"'`&,;)}]+)"""
_ASSIGNMENT = re.compile(rf"""(?<![\w.-])(?P<name>[\w.-]+)(?=["']?(?:=|(?<=["']): ?){_VALUE})""")
_OPTION = re.compile(rf"(?<![\w-])(?P<name>--?[A-Za-z][\w.-]*)(?= +(?!--){_VALUE})")
_LITERAL = re.compile(r"""(?P<lead>(?P<name>\w+) *= *)(?:"[^"]*"|'[^']*')""")
_IN_A_URL = re.compile(r"://(?:[^/\s:@]*:|(?=[^/\s:@]{20,}@))(?P<value>[^/\s]+)@")


def words_of(name: str) -> list[str]:
    """The words in a name such as `--hf_token` or `apiKey`, in lower case."""
    return [word.lower() for word in _WORD.findall(name)]


def names_a_secret(name: str) -> bool:
    return any(map(_SECRET_WORD.fullmatch, words_of(name)))


def masked_command(words: Sequence[str]) -> str:
    """The command as a shell would take it, without its secrets."""
    return shlex.join(_masked_words(words)[0])


def secrets_in(words: Sequence[str]) -> list[str]:
    return _masked_words(words)[1]


def masked_text(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask what looks like a secret by its name, and these known ones wherever they stand."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_ECHO:
            text = text.replace(secret, MASK)
    return _masked_within(text)[0]


def masked_code(line: str) -> str:
    """Mask the quoted secrets in a line of Python. A variable's name, as in `key=key`, is none."""
    line = _LITERAL.sub(lambda m: f"{m['lead']}{MASK}" if names_a_secret(m["name"]) else m[0], line)
    return _IN_A_URL.sub(lambda match: match[0].replace(match["value"], MASK), line)


def _masked_words(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The masked words, and the secrets that they held."""
    masked, secrets = [], []
    for before, word in zip(["", *words], words):
        name, equals, value = word.partition("=")
        if _takes_a_secret(before) and not word.startswith("--"):
            masked.append(MASK)
            secrets.append(word)
        elif equals and re.fullmatch(r"[\w.+/@~-]+", name) and names_a_secret(name):
            masked.append(f"{name}={MASK}")
            secrets.append(value)
        else:  # it may be a URL, or a whole command for a shell
            text, found = _masked_within(word)
            masked.append(text)
            secrets += found
    return masked, secrets


def _takes_a_secret(word: str) -> bool:
    """Whether this is an option such as `--token`, or a bare setting such as `WANDB.API_KEY`."""
    if not re.fullmatch(r"[\w.-]+", word):
        return False
    return names_a_secret(word if word.startswith("-") else "".join(words_of(word)[-1:]))


def _masked_within(text: str) -> tuple[str, list[str]]:
    named = [*_ASSIGNMENT.finditer(text), *_OPTION.finditer(text)]
    matches = [*_IN_A_URL.finditer(text), *(m for m in named if names_a_secret(m["name"]))]
    pieces, secrets, done = [], [], 0
    for start, end in sorted(match.span("value") for match in matches):
        if start >= done:
            pieces += [text[done:start], MASK]
            secrets.append(text[start:end].strip("\"'"))
        done = max(done, end)
    return "".join([*pieces, text[done:]]), secrets
