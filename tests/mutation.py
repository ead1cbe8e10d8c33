"""Damages a valid file in the ways that break parsers."""

import json
import re

_TOKEN = re.compile(rb"\d[\d.]*|[A-Za-z_][\w-]*")
_NUMBERS = [
    *(b"0", b"-1", b"1", b"0.5", b"1e-320", b"1e308", b"1e999", b"nan", b"inf", b"0x", b"1,5"),
    *(b"%d" % it for it in (2**31, 2**32, 2**63, 2**64, 10**30)),
    *(b"9" * 400, b"9" * 5000, "²".encode(), "٣".encode()),
]
_PIECES = [
    *(bytes([it]) for it in b"\0\t\n\r \"#%',-./:;<=[\\]{|}~\xff"),
    *(b"", b"null", b"true", b"[]", b"{}", b'""', b"\\u0000", b"\\ud800", "İ\u2028".encode()),
]
#: Long runs find recursion without a limit, and expressions that backtrack.
_RUNS = [it * 20_000 for it in (b"[", b" ", b"1", b"a", b"1,", b"1 ", b"\n", b"a.", b"(", b"-")]


def mutate(data, draw):
    """`draw` is a `random.Random`."""
    for _ in range(draw.choice([1, 1, 1, 2, 4])):
        data = _mutate_once(data, draw)
    return data


def _mutate_once(data, draw):
    at, kind = draw.randrange(len(data) + 1), draw.randrange(12)
    tokens = list(_TOKEN.finditer(data))
    if kind < 6 and tokens:
        numbers = [it for it in tokens if it[0][:1].isdigit()]
        old = draw.choice(numbers if kind < 4 and numbers else tokens)
        new = draw.choice(
            [_NUMBERS, _NUMBERS, _NUMBERS, _PIECES, _PIECES, [draw.choice(tokens)[0]]][kind]
        )
        if draw.random() < 0.15 and len(new) < 100:
            return data.replace(old[0], new)
        return data[: old.start()] + new + data[old.end() :]
    if kind < 8:
        lines = data.splitlines(keepends=True) or [b""]
        line = draw.randrange(len(lines))
        lines[line : line + draw.randrange(3)] = draw.choices(lines, k=draw.randrange(2))
        return b"".join(lines)
    if kind == 8:
        return draw.choice([data[:at], data[at:]])
    new = draw.choice([*_RUNS, *_PIECES]) if kind < 11 else draw.randbytes(1)
    return data[:at] + new + data[at + draw.randrange(2) :]


def mutate_binary(data, draw):
    """Gives fields extreme values in place, so that the offsets of the others stay right."""
    damaged = bytearray(data)
    filled = [at for at in range(0, len(data), 8) if any(data[at : at + 8])]
    for _ in range(draw.choice([1, 1, 2, 8])):
        size = draw.choice([1, 1, 2, 4, 8])
        at, top = draw.choice(filled) + draw.randrange(0, 8, size), 1 << 8 * size
        near = int.from_bytes(data[at : at + size], "little") + draw.choice([-8, -1, 1, 8])
        value = draw.choice([0, 1, top - 1, top // 2, top // 2 - 1, near, draw.randrange(top)])
        damaged[at : at + size] = (value % top).to_bytes(size, "little")
    return bytes(damaged[: draw.randrange(10 * len(data))])


def mutate_json(data, draw):
    """Keeps the syntax, and mostly the types, so that the damage reaches what uses the values."""
    is_lines = data.startswith(b'{"')
    whole = [json.loads(it) for it in (data.splitlines() if is_lines else [data])]
    holder, key = whole, draw.randrange(len(whole))
    while isinstance(inner := holder[key], dict | list) and inner:
        if holder is not whole and draw.random() < 0.2:
            break
        holder, key = inner, draw.choice(list(inner if type(inner) is dict else range(len(inner))))
    if draw.random() < 0.2:
        del holder[key]
    elif type(inner) in (int, float):
        holder[key] = draw.choice([0, -1, 1, 10**30, 10**400, 1e-320, 1e308, None])
    else:
        holder[key] = draw.choice([type(inner)(), type(inner)(), None, "native", "\0"])
    return "".join(json.dumps(it) + "\n" for it in whole).encode()
