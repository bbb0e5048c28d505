"""The base class of ``df.imbalance``, and the decorator that links a method to its code.

The classes in this package hold only signatures and docstrings. Each method's code is imported at
its first call, which keeps ``import imbalance_plugin`` fast.
"""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

import polars as pl

from imbalance_plugin.errors import ImbalanceError, type_name
from imbalance_plugin.lazy import Frame, guarded

Method = TypeVar("Method", bound=Callable[..., Any])


class Methods(Generic[Frame]):
    """Holds the frame that the methods of ``df.imbalance`` work on."""

    def __init__(self, frame: Frame) -> None:
        if not isinstance(frame, pl.DataFrame | pl.LazyFrame):
            raise ImbalanceError(
                f"Expected a Polars DataFrame or LazyFrame; got {type_name(frame)}. "
                "Convert it with pl.from_pandas, pl.from_arrow or pl.from_numpy."
            )
        self._frame: Frame = frame


_signature = functools.cache(inspect.signature)


def forwards(module: str) -> Callable[[Method], Method]:
    """Make a method call the function of the same name in ``module``, imported at the first call.

    That function gets the frame, and then every argument by name, defaults included. A lazy result
    is `guarded`, so that it cannot be written over a file that the call reads.
    """

    def decorate(method: Method) -> Method:
        @functools.wraps(method)
        def call(self: Methods[Any], *arguments: Any, **options: Any) -> Any:
            method(self, *arguments, **options)  # Its body is empty. This checks the arguments.
            bound = _signature(method).bind(self, *arguments, **options)
            bound.apply_defaults()
            given = dict(zip([*bound.arguments][1:], bound.args[1:], strict=False)) | bound.kwargs
            function = getattr(
                importlib.import_module(f"imbalance_plugin.{module}"), method.__name__
            )
            inputs = [
                each for each in (self._frame, *given.values()) if isinstance(each, pl.LazyFrame)
            ]
            return _guarding(function(self._frame, **given), inputs)

        return cast(Method, call)

    return decorate


def _guarding(result: Any, inputs: list[pl.LazyFrame]) -> Any:
    if type(result) in (list, tuple):
        return type(result)(_guarding(each, inputs) for each in result)
    return guarded(result, inputs) if isinstance(result, pl.LazyFrame) else result
