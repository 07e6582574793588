"""Damage that is drawn from a seed, and the loading of what is left."""

import json
import random
import re
import warnings

import ksim
from tests import build
from tests.fuzz.samples import FILE

_WORD = re.compile(r'"[^"\n]*"|[\w.+-]+')
_VALUES = (
    *(
        "",
        "0",
        "-1",
        "-0",
        "1e308",
        "1e999",
        "-1e999",
        "1e-400",
        "1e18",
        "1e30",
        "9" * 25,
        "9" * 5000,
        "0.0001",
    ),
    *("nan", "NaN", ".nan", "inf", ".inf", "Infinity", "null", "true", "[]", "{}", "[[]]", "[1]", '{"a": 1}'),
    *(
        '""',
        '"x"',
        '"1e999"',
        '"\\ud800"',
        '"\\u0000"',
        "0x10",
        "1_0",
        "1,5",
        "1.2.3",
        "²",
        "٣",
        "1Ei",
        "99Ei",
    ),
    *(
        "0001-01-01",
        "9999-12-31T23:59:59-23:59",
        "2025-02-30",
        "31/12/25",
        "25:61",
        "100%",
        "*",
        "*a",
        "!!set",
    ),
)
_MARKS = (*"\n\r\t\0 ,;|:-+./\\\"'#*&!?%@=<>[]{}e\ufeff\u2028", "---\n", ": ", "- ")


def damaged(text, seed):
    dice = random.Random(seed)
    for _ in range(dice.choice((1, 1, 1, 2, 4))):
        text = dice.choice((_replace_word,) * 4 + (_insert, _cut, _move_line))(text, dice)
    return text


def _replace_word(text, dice):
    if not (words := list(_WORD.finditer(text))):
        return text
    word = dice.choice(words)
    other = dice.choice(_VALUES) if dice.random() < 0.8 else dice.choice(words)[0]
    return text[: word.start()] + other + text[word.end() :]


def _insert(text, dice):
    place = dice.randint(0, len(text))
    return text[:place] + dice.choice(_MARKS) + text[place:]


def _cut(text, dice):
    place = dice.randint(0, len(text))
    return text[:place] + text[place + dice.choice((1, 1, 3, 20, len(text))) :]


def _move_line(text, dice):
    """Drop, repeat or move one."""
    lines = text.split("\n")
    line = lines.pop(dice.randrange(len(lines)))
    for _ in range(dice.randint(0, 2)):
        lines.insert(dice.randint(0, len(lines)), line)
    return "\n".join(lines)


def load(sample, text, folder):
    """Load the text in the sample's place. A warning of Python's or NumPy's is an error."""
    inputs = [build.deployment("web"), build.scenario(duration="1d", nodePools=[build.pool()])]
    path = folder / sample.name
    if not sample.value:
        path.write_text(text, newline="")
    if sample.fields:
        filling = json.dumps(text if sample.value else str(path))
        inputs.append(build.scenario(**json.loads(json.dumps(sample.fields).replace(f'"{FILE}"', filling))))
    elif not sample.value:
        inputs.append(path)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return ksim.load(inputs, set=[text] if sample.value and not sample.fields else ())
