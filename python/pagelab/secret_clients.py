"""The programs that take a password in a way of their own, such as `mysql -pPASSWORD`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pagelab.secret_names import is_setting, may_be_secret


@dataclass(frozen=True)
class _Client:
    names: str
    #: Matches a word that holds a password, in its group `secret`.
    within: str = "(?!)"
    #: Matches the word before a password, and what a password there looks like.
    option: str = "(?!)"
    value: str = "(?P<secret>.+)"


def _short(names: str, option: str) -> _Client:
    return _Client(names, f"{option}(?P<secret>.+)", option)


_LOGIN = r"[^\s:/=]*:(?P<secret>.+)"
#: curl's switches may come before the letter.
_LOGIN_OPTION = r"(-[fgGiIkLNsSv#]*[uU]|-[Aa]|--(proxy-)?user)"
#: In a rule of Redis's access lists, `>` adds a password.
_RULE = r"(.*\s)?>(?P<secret>\S+).*"
_REDIS = _Client(r"(redis|valkey|keydb)-cli", r"(-a|(.*\s)?>)(?P<secret>.+)", "-a")
_SSHPASS = _short("sshpass", "-p")
_CLIENTS = (
    _REDIS,
    _SSHPASS,
    _Client(r"(redis|valkey|keydb)-server", _RULE),
    _short(r"(redis|valkey|keydb)-benchmark|memtier_benchmark", "-a"),
    _short(r"mongo(sh|dump|restore|export|import|stat|top|files)?|cqlsh", "-p"),
    _short(r"sqlcmd|bcp|ipmitool|mosquitto_[ps]ub|zip|unzip", "-P"),
    _short(r"ldap\w+", "-w"),
    _Client(r"(mysql|mariadb)[\w-]*|7z[arz]?|rar|unrar", "-p(?P<secret>.+)"),
    _Client("openssl", option="-[kK]"),
    _Client(r"curl|ab|hey|https?", f"{_LOGIN_OPTION}=?{_LOGIN}", _LOGIN_OPTION, _LOGIN),
)
_NAMED = re.compile("|".join(f"(?P<at{at}>{it.names})" for at, it in enumerate(_CLIENTS)))
#: These start no program that their arguments name, so a client's name there is a file's.
_STARTS_NONE = re.compile(r"make|cmake|ninja|git|cd|ls|mkdir|cp|mv|rm|tar|cat|grep|du|gcc|cc")


def in_client_options(words: Sequence[str]) -> list[list[tuple[int, int]]]:
    """For each word of one command. A client may follow other programs, as `env` or `time`."""
    found: list[list[tuple[int, int]]] = [[] for _ in words]
    if words and _STARTS_NONE.fullmatch(words[0].rpartition("/")[2]):
        return found
    client = None
    for at, word in enumerate(words):
        if client:
            is_value = re.fullmatch(client.option, words[at - 1])
            it = re.fullmatch(client.value if is_value else client.within, word, re.DOTALL)
            if it and may_be_secret(it["secret"]):
                found[at].append(it.span("secret"))
            elif client is _REDIS and _follows_auth(words, at):
                found[at].append((0, len(word)))
            if client is _SSHPASS and it:  # The next -p is ssh's port.
                client = None
        if not found[at] and (named := _NAMED.fullmatch(re.split("[/=]", word)[-1])):
            client = _CLIENTS[int(str(named.lastgroup).removeprefix("at"))]
    return found


def _follows_auth(words: Sequence[str], at: int) -> bool:
    """`AUTH PASSWORD` or `AUTH USER PASSWORD`."""
    if words[at] == "default" or not may_be_secret(words[at]):
        return False
    is_second = at > 2 and words[at - 2].upper() == "AUTH" and not is_setting(words[at])
    return words[at - 1].upper() == "AUTH" or is_second
