"""What the words in a column's name propose that it is. Only this package may import the module.

A hint matters only where the values cannot tell: a customer number looks like any other number.
docs/reference/columns.md lists those places.
"""

from __future__ import annotations

import functools
import re

_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")

_ID_WORDS = ("id", "uuid", "guid")
# These end the name of an identifier, as in `invoice_no`, and also of a count, as in `review_num`.
_KEY_WORDS = ("number", "num", "nbr", "nr", "no", "key")
# English words that end in "id". Any other such word is taken for a compound, like `schoolid`.
_WORD_ENDING_IN_ID = re.compile(
    r"(paid|valid|acid|lipid|covid|medicaid|hybrid|humid|fluid|liquid|solid|rapid|[rdn]oid)$"
    r"|^(aid|arid|avid|bid|did|grid|kid|laid|lid|maid|mid|raid|rigid|said|void)$"
)
_PEOPLE = "applicant client customer driver employee member passenger patient person student user"
# With a key, as in `subject_id`, these are people too. Alone, `subject` may be a topic.
_MAYBE_PEOPLE = (
    "author borrower buyer child cust donor emp individual participant player pupil respondent "
    "speaker subject visitor worker"
)
_THINGS = (
    "account acct application card case claim company contract device doc document encounter event "
    "firm household invoice item listing loan machine merchant movie order phone policy product "
    "record row sample seller serial session shop store supplier ticket trans transaction txn "
    "vehicle vendor visit"
)
_PERSON = _PEOPLE.replace(" ", "|")
_ANY_PERSON = f"{_PEOPLE} {_MAYBE_PEOPLE}".replace(" ", "|")
_ENTITY = f"{_ANY_PERSON}|{_THINGS.replace(' ', '|')}"
_ANY_KEY = "|".join(_ID_WORDS + _KEY_WORDS)
_ENTITY_KEY = re.compile(rf"\b({_ENTITY}) ?({_ANY_KEY})$")
_PERSONAL = re.compile(
    rf"(\b({_PERSON})|\b({_ANY_PERSON}) ?({_ANY_KEY})"
    rf"|(^|\b({_PERSON}|first|last|full|given|family|sur) ?)name"
    r"|\b(e ?mail|address|street|(tele)?phone( number)?|ssn|iban|passport|ip))$"
)
_TIME = re.compile(r"date|time|stamp|epoch|day|\b(ts|dt|at|on)$")
_CALENDAR_UNITS = ("year", "quarter", "month", "week", "day", "weekday", "hour", "minute", "date")
_SPLIT = re.compile(r"\b(split|part|partition|fold|set|subset|dataset|sample|usage)\b")
# Not "is_valid", which far more often says that a row passed a check.
_SPLIT_FLAG = re.compile(r"is ?(?P<part>train|training|test|val|validation|holdout)")


def last_word(name: str) -> str:
    return words(name).rpartition(" ")[2]


def ends_in_id(name: str) -> bool:
    """Return whether the last word is ``id`` or the like, as in ``user_id`` and ``userId``."""
    return last_word(name) in _ID_WORDS


def is_entity_key(name: str) -> bool:
    """Return whether it names an entity and then a key, like ``patient_nbr`` or ``customerid``."""
    return _ENTITY_KEY.search(words(name)) is not None


def is_compound_id(name: str) -> bool:
    """Return whether "id" is joined to another word, as in ``schoolid`` but not in ``paid``."""
    word = last_word(name)
    return word.endswith("id") and _WORD_ENDING_IN_ID.search(word) is None


def may_be_key(name: str) -> bool:
    """Return whether it ends like ``invoice_no``. A count such as ``review_num`` may end so too."""
    *_, before, last = "", "", *words(name).split()
    return last in _KEY_WORDS and before not in _CALENDAR_UNITS


def is_entity(name: str) -> bool:
    """Return whether the last word is a kind of entity, such as ``patient`` or ``store``."""
    return re.fullmatch(_ENTITY, last_word(name)) is not None


def is_personal(name: str) -> bool:
    """Return whether it names a person, or a way to find one, like ``surname`` or ``email``."""
    return _PERSONAL.search(words(name)) is not None


def may_be_person(name: str) -> bool:
    """Return whether the whole name is a word such as ``subject`` or ``respondent``."""
    return re.fullmatch(_ANY_PERSON, words(name)) is not None


def is_code(name: str) -> bool:
    return last_word(name) in ("zip", "zipcode", "postcode", "code")


def is_class(name: str) -> bool:
    return last_word(name) in ("class", "label", "category", "type")


def is_time(name: str) -> bool:
    return _TIME.search(words(name)) is not None


def calendar_unit(name: str) -> str | None:
    """Return the unit that ends a name like ``order_month``. A rate like ``per_day`` has none."""
    *_, before, last = "", "", *words(name).split()
    return last if last in _CALENDAR_UNITS and before not in ("per", "a", "each") else None


def is_split(name: str) -> bool:
    return _SPLIT.search(words(name)) is not None


def flagged_part(name: str) -> str | None:
    """Return the part that a flag such as ``is_test`` marks."""
    flag = _SPLIT_FLAG.fullmatch(words(name))
    return flag["part"] if flag else None


@functools.lru_cache(maxsize=256)
def words(name: str) -> str:
    """Return the words of a name in lower case, one space apart, however they were joined."""
    return " ".join(re.findall(r"[^\W\d_]+|\d+", _CAMEL_HUMP.sub(" ", name))).casefold()
