"""Tells from the name of an option or a variable whether its value is a secret."""

import os
import re

MASK = "[masked]"

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD = re.compile(
    r"\w*(password|passwd|passphrase|secret|apikey)|(require|ssh|db|pg|key|store|user)pass"
    r"|masterauth"
)
#: These have harmless meanings too, as in `-pass 2` and `--auth=trust`.
_MAYBE = re.compile(r"\w*token|pass|pwd|pw|auth|authenticate|authorization|credentials?|cookie")
#: A secret only by what comes before it, or by the look of its value.
_KEY = re.compile(r"\w*key|sig|signature|pat|session")
_SECRET_KIND = re.compile(
    r"api|access|account|private|auth|licen[cs]e|encryption|master|signing|app|client|subscription"
)
#: A name that starts so is a switch, or one of a language model's tokens.
_SWITCH = re.compile(r"no|ask|use|skip|with|without|enable|disable|show|prompt|max|min|[eb]os|pad")
#: A name that ends so says something about a secret.
_ABOUT = re.compile(
    r"file|path|dir|fd|stdin|env|var|command|cmd|name|id|ids|type|kind|mode|method|plugin|format|"
    r"url|uri|endpoint|count|length|len|size|limit|rate|budget|ttl|timeout|lifetime|policy|"
    r"encryption|algorithm|rounds|iterations|list|sock|socket"
)
_REFERENCE = re.compile(r"\$([A-Z_][A-Z\d_]*|\{\w+(:\?)?\}|\(.*)?", re.DOTALL)
_SETTING = re.compile(
    r"\d{1,3}|true|false|yes|no|on|off|none|auto|trust|peer|ident|md5|scram-sha-256|basic|digest",
    re.IGNORECASE,
)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=%-]{16,}")
#: Letters and digits in one word, which is no size or duration.
_CODE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?![\d.]+[A-Za-z]{1,3}$)[^\s/=,:.]{6,}")


def is_secret(name: str, value: str) -> bool:
    words = [word.lower() for word in _WORDS.findall(re.sub(r"^-D", "", name))]
    if not words or _SWITCH.fullmatch(words[0]) or _ABOUT.fullmatch(words[-1]):
        return False
    if any(map(_PASSWORD.fullmatch, words)):
        return may_be_secret(value)
    if _SETTING.fullmatch(value) or not may_be_secret(value):
        return False
    if _MAYBE.fullmatch(words[-1]) or ("token" in words and name.isupper()):
        return True
    if words[-1] == "key" and any(map(_SECRET_KIND.fullmatch, words)):
        return True
    return any(map(_KEY.fullmatch, words)) and looks_random(value)


def is_secret_variable(name: str, value: str) -> bool:
    """The environment is where secrets are put, under any name, so a code there counts as one."""
    return is_secret(name, value) or bool(_CODE.fullmatch(value) and may_be_secret(value))


def may_be_secret(value: str) -> bool:
    """Not if it is empty, or says where the secret is: in a variable or in a file."""
    is_file = value.startswith(("/", "./", "../")) and os.path.exists(value)  # noqa: PTH110
    return value not in ("", MASK) and not is_file and not _REFERENCE.fullmatch(value)


def looks_random(value: str) -> bool:
    return bool(_RANDOM.fullmatch(value))
