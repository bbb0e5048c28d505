"""What the name of a column says of it."""

from __future__ import annotations

import functools
import re

_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_ID_WORDS = ("id", "uuid", "guid")
_KEY_WORDS = ("number", "num", "nbr", "nr", "no", "key")
_CALENDAR = ("year", "month", "week", "day", "hour", "minute")
_ENTITIES = (
    "account acct applicant application author borrower buyer card case claim client company "
    "contract cust customer device doc document driver emp employee encounter event household "
    "invoice item listing loan machine member merchant movie order participant passenger patient "
    "person phone player policy product record respondent row sample seller serial session shop "
    "store student subject supplier ticket trans transaction txn user vehicle vendor visit visitor"
)
_ENTITY_WORDS = _ENTITIES.split()
_ENTITY_KEY = re.compile(rf"\b({'|'.join(_ENTITY_WORDS)}) ?({'|'.join(_ID_WORDS + _KEY_WORDS)})$")
_HELD_OUT = re.compile(r"\b(test|val\b|valid|dev\b|eval|calib|h[eo]ld ?out)")
_PEOPLE = "patient|customer|client|user|person|employee|member|student|driver|passenger|applicant"
_STUDIED = (
    "author borrower child donor firm household individual participant player pupil respondent "
    "speaker subject worker"
)
_PERSONAL = re.compile(
    rf"(\b({_PEOPLE})|(^|\b({_PEOPLE}|first|last|full|given|family|sur) ?)name"
    r"|\b(e ?mail|address|street|(tele)?phone|ssn|iban|passport|ip))$"
)
_TIME = re.compile(r"date|time|stamp|epoch|day|\b(ts|dt|at|on)$")


def last_word(name: str) -> str:
    return _words(name).rpartition(" ")[2]


def says_identifier(name: str) -> bool:
    """Tell a name such as ``user_id``, which is enough without a look at the values."""
    return last_word(name) in _ID_WORDS


def says_entity_key(name: str) -> bool:
    """Tell a name such as ``patient_nbr`` or ``customerid``. ``paid`` has no entity in it."""
    return _ENTITY_KEY.search(_words(name)) is not None


def says_key(name: str) -> bool:
    """Tell a name that an identifier might have, and also a count, as in ``review_num``."""
    *_, before, last = "", "", *_words(name).split()
    return says_entity_key(name) or (last in _KEY_WORDS and before not in _CALENDAR)


def says_code(name: str) -> bool:
    return last_word(name) in ("zip", "zipcode", "postcode", "code")


def says_class(name: str) -> bool:
    """Tell a name whose numbers are no amounts."""
    is_label = last_word(name) in ("class", "label", "category", "type")
    return is_label or says_code(name) or says_identifier(name) or last_word(name) in _ENTITY_WORDS


def names_individuals(name: str) -> bool:
    """Tell a name under which each value is one person's or one entity's, however often seen."""
    return says_identifier(name) or says_entity_key(name) or bool(_PERSONAL.search(_words(name)))


def names_entity(name: str) -> bool:
    """Tell a name such as ``store_id`` or ``patient``. ``country_id`` only names a category."""
    words = _words(name)
    is_bare = words in (*_ID_WORDS, *_STUDIED.split())
    return is_bare or says_entity_key(name) or bool(_PERSONAL.search(words))


def is_training_part(name: str) -> bool:
    return _words(name).startswith("train")


def is_held_out_part(name: str) -> bool:
    return _HELD_OUT.search(_words(name)) is not None


def says_time(name: str) -> bool:
    return _TIME.search(_words(name)) is not None


@functools.lru_cache(maxsize=256)
def _words(name: str) -> str:
    """Return the words of a name in lower case, one space apart, however they were joined."""
    return " ".join(re.findall(r"[^\W\d_]+|\d+", _CAMEL_HUMP.sub(" ", name))).casefold()
