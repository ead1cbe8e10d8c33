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
#: A name that starts so is a switch, and the next word is not its value.
_SWITCH = re.compile(r"no|ask|skip|without|enable|disable|show|prompt")
#: One that starts so may be a switch, a limit, or one of a language model's tokens.
_QUALIFIER = re.compile(r"use|with|max|min|[eb]os|pad")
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
#: The variables of toolchains and runtimes, and names that end in what a benchmark varies.
_CONFIGURES = re.compile(
    r"CC|CXX|CPP|FC|LD|AR|AS|TZ|TERM|LANG|LANGUAGE|GO(ARCH|OS|AMD64|TOOLCHAIN)|PYTHON[A-Z]*"
    r"|(LC|LD|OMP|KMP|GOMP|MKL|OPENBLAS|MALLOC|MIMALLOC|CUDA|RUSTUP)_\w+"
    r"|\w*(FLAGS|OPTS|OPTIONS|ENCODING)"
    r"|(\w+_)?(MODEL|ALGO|ALGORITHM|CIPHER|CODEC|COMPILER|TOOLCHAIN|ARCH|TARGET|CPU|DEVICE|BACKEND"
    r"|ENGINE|VERSION|VARIANT|PRESET|MODE|FORMAT|D?TYPE|PRECISION|DATASET|WORKLOAD|BENCHMARK|SIZE"
    r"|LOCALE|CHARSET)",
    re.IGNORECASE,
)
#: An option, or the name of an algorithm, a type or a tool.
_TECHNICAL = re.compile(
    r"--?[A-Za-z][\w+-]{,13}|(?i:(sha3?|aes|crc|blake|utf|latin|b?float|u?int|avx|x86|aarch|gcc|g\+\+"
    r"|clang|llvm|python|jdk)[-_]?\d{1,3}[a-z]?)"
)


def is_secret(name: str, value: str) -> bool:
    words = [word.lower() for word in _WORDS.findall(re.sub(r"^-D", "", name))]
    if not words or _SWITCH.fullmatch(words[0]) or _ABOUT.fullmatch(words[-1]):
        return False
    if _QUALIFIER.fullmatch(words[0]):
        is_named = words[0] in ("use", "with") or any(map(_PASSWORD.fullmatch, words))
        if not is_named or is_setting(value) or value.isdigit():
            return False
    if any(map(_PASSWORD.fullmatch, words)):
        return may_be_secret(value)
    if is_setting(value) or not may_be_secret(value):
        return False
    if _MAYBE.fullmatch(words[-1]) or ("token" in words and name.isupper()):
        return True
    if words[-1] == "key" and any(map(_SECRET_KIND.fullmatch, words)):
        return True
    return any(map(_KEY.fullmatch, words)) and looks_random(value)


def is_secret_variable(name: str, value: str) -> bool:
    """The environment is where secrets are put, under any name, so a code there counts as one."""
    is_code = _CODE.fullmatch(value) and not _TECHNICAL.fullmatch(value) and may_be_secret(value)
    return is_secret(name, value) or bool(is_code and not _CONFIGURES.fullmatch(name))


def is_setting(value: str) -> bool:
    return bool(_SETTING.fullmatch(value))


def may_be_secret(value: str) -> bool:
    """Not if it is empty, or says where the secret is: in a variable or in a file."""
    is_file = value.startswith(("/", "./", "../")) and os.path.exists(value)  # noqa: PTH110
    return value not in ("", MASK) and not is_file and not _REFERENCE.fullmatch(value)


def looks_random(value: str) -> bool:
    return bool(_RANDOM.fullmatch(value))
