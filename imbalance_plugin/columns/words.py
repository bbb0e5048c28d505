"""What the name of a column says of it."""

from __future__ import annotations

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
_ENTITY_KEY = re.compile(
    rf"\b({'|'.join(_ENTITIES.split())}) ?({'|'.join(_ID_WORDS + _KEY_WORDS)})$"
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


def says_time(name: str) -> bool:
    return _TIME.search(_words(name)) is not None


def _words(name: str) -> str:
    """Return the words of a name in lower case, one space apart, however they were joined."""
    return " ".join(re.findall(r"[^\W\d_]+|\d+", _CAMEL_HUMP.sub(" ", name))).casefold()
