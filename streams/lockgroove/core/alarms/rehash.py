"""Has a conversation stopped saying anything new? It is a guess, so it may only warn.

A turn is *stale* if its key is earlier on the path, or if it is prose and all of these hold:

- Its numbers, identifiers, code and unspaced scripts are absent, or were seen before in that order.
- It has few content words that are new to the path.
- It is not an edit, which is a text that mostly repeats earlier phrases word for word.

Without the first and the last, nearly every slow refinement would look stale.
"""

import re
from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

from lockgroove.core.alarms.differences import leaves
from lockgroove.core.alarms.small_words import SMALL_WORDS
from lockgroove.core.fingerprint.jsonvalue import scalar_text
from lockgroove.core.model.turns import STALE_TURNS
from lockgroove.core.policy.compiled import TypePolicy

_LONGEST_TURN = 16 << 10  # characters; a longer one is stale only if its key repeats
_MOST_NEW_WORDS = 3
_LONG_TEXT = 5  # content words
_NEW_SHARE_OF_AN_EDIT = 0.3

# Thai and Lao, Tibetan and Burmese, Khmer, kana, and Han.
_UNSPACED = "\u0e00-\u0eff\u0f00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_CHUNK = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`|[^\s`]+", re.DOTALL)
_LITERAL = re.compile(rf"[`\d_@={{}}<>\\{_UNSPACED}]|[a-z][A-Z]|\w[/:(]\w|\w\w\.\w\w|[A-Z]{{4}}")
_WORD = re.compile(r"[^\W\d_]+(?:'[^\W\d_]+)?")
_ENDING = re.compile(r"(?<=\w{3})(?:'\w+|ations?|ing|ed|ly|es|s|e)$")
_PUNCTUATION = ".,;:!?()\"'*"


class Utterance(NamedTuple):
    """All that is compared of an event."""

    key: bytes
    is_prose: bool = False
    literals: int = hash(())
    """The hash of its numbers, identifiers, code and unspaced scripts, in order."""
    content: frozenset[str] = frozenset()
    phrases: frozenset[int] = frozenset()
    """The hashes of its word trigrams that have a content word, unlike a stock sign-off."""


def read_turn(key: bytes, payload: Any, settings: TypePolicy) -> Utterance:
    """It may change `payload`."""
    if settings.prose is None:
        return Utterance(key)
    # What the type ignores, such as a completion's id, is no news here either.
    texts = _texts(settings.prose.keep(settings.normaliser.normalise(payload)))
    if not texts:
        return Utterance(key)
    literals: list[str] = []
    passages = [_words_of(text, literals) for text in texts]
    trigrams = chain(*(zip(one, one[1:], one[2:], strict=False) for one in passages))
    return Utterance(
        key,
        is_prose=True,
        literals=hash(tuple(literals)),
        content=frozenset(_stem(one) for one in chain(*passages) if one not in SMALL_WORDS),
        phrases=frozenset(hash(one) for one in trigrams if not SMALL_WORDS.issuperset(one)),
    )


def is_rehash(turns: Iterable[Utterance]) -> bool:
    """Whether the last of a path's turns, which come oldest first, are all stale."""
    keys, literals, content, phrases = set[bytes](), {hash(())}, set[str](), set[int]()
    contents, stale = set[frozenset[str]](), 0
    for turn in turns:
        # A short text is no edit if an earlier one had just these content words.
        may_be_an_edit = turn.content not in contents or len(turn.content) >= _LONG_TEXT
        is_edit = may_be_an_edit and (
            len(turn.phrases - phrases) < _NEW_SHARE_OF_AN_EDIT * len(turn.phrases)
        )
        says_nothing_new = (
            turn.is_prose
            and turn.literals in literals
            and len(turn.content - content) <= _MOST_NEW_WORDS
            and not is_edit
        )
        stale = stale + 1 if turn.key in keys or says_nothing_new else 0
        keys.add(turn.key)
        literals.add(turn.literals)
        contents.add(turn.content)
        content |= turn.content
        phrases |= turn.phrases
    return stale >= STALE_TURNS


def _texts(prose: Any) -> list[str]:
    """Its strings and numbers, or none if there is too much."""
    texts, length = [], 0
    for _, value in leaves(prose):
        text = scalar_text(value)
        length += len(text or "") + 1
        if length > _LONGEST_TURN:
            return []
        texts += [text] if text else []
    return texts


def _words_of(text: str, literals: list[str]) -> list[str]:
    """Its ordinary words. The rest is added to `literals`."""
    if text.lstrip().startswith(("{", "[{", '["')):  # As a tool's arguments are.
        literals.append(text)
        return []
    words = []
    for chunk in _CHUNK.findall(text.replace("\u2019", "'")):
        if _LITERAL.search(chunk):
            literals.append(chunk.strip(_PUNCTUATION))
        else:
            words += _WORD.findall(chunk.casefold())
    return words


def _stem(word: str) -> str:
    return _ENDING.sub("", word)
