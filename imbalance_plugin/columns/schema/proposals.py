"""What the name of a column proposes. A caller must then test the values."""

from __future__ import annotations

import functools
from typing import Literal

from imbalance_plugin.columns.schema import name_hints

IdentifierHint = Literal["identifier", "likely identifier", "possible identifier"]
"""How strongly a name proposes an identifier: ``user_id``, ``schoolid`` and ``review_num``."""


@functools.lru_cache(maxsize=1024)  # One call asks about each column several times.
def proposal(name: str) -> IdentifierHint | None:
    if name_hints.ends_in_id(name):
        return "identifier"
    if name_hints.is_entity_key(name) or name_hints.is_compound_id(name):
        return "likely identifier"
    return "possible identifier" if name_hints.may_be_key(name) else None


def proposes_entity(name: str) -> bool:
    """Return whether a name such as ``store_id`` or ``patient`` proposes one value per entity."""
    is_bare = name_hints.may_be_person(name) or name_hints.words(name) == "id"
    return is_bare or name_hints.is_entity_key(name) or name_hints.is_personal(name)


def proposes_individual(name: str) -> bool:
    """Return whether a name such as ``patient`` or ``subject`` proposes one value per person."""
    return name_hints.may_be_person(name) or name_hints.is_personal(name)


def proposes_person(name: str) -> bool:
    """Return whether a name such as ``patient_id`` or ``email`` says that a value is a person's."""
    return name_hints.is_personal(name)


def names_individuals(name: str) -> bool:
    """Return whether each value is one person's or one entity's, however many rows have it."""
    return name_hints.ends_in_id(name) or name_hints.is_entity_key(name) or proposes_person(name)


def proposes_codes(name: str) -> bool:
    """Return whether a name like ``zip`` or ``product_type`` says its numbers are no amounts."""
    is_label = name_hints.is_class(name) or name_hints.is_code(name) or name_hints.is_entity(name)
    return is_label or name_hints.ends_in_id(name)


def proposes_postal_codes(name: str) -> bool:
    """Return whether a name such as ``zip`` or ``area_code`` makes whole numbers a category."""
    return name_hints.is_code(name)


def proposes_day_numbers(name: str) -> bool:
    """Return whether the name proposes that plain whole numbers count the days, as 0, 1, 2."""
    return name_hints.calendar_unit(name) in ("day", "date")
