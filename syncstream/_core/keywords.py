"""Saying where a misplaced option belongs, for a function that takes no `**options`."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, TypeVar, cast

from .options import refuse_misplaced

F = TypeVar("F", bound=Callable[..., Any])


def explains_misplaced(homes: Mapping[str, str] = {}) -> Callable[[F], F]:
    """Leave the signature as it is, so that editors and type checkers still see the mistake.

    `homes` says where to pass each keyword whose usual place is wrong for this function's callers.
    """

    def decorate(function: F) -> F:
        code = function.__code__
        own = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]

        @wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            for name in kwargs:
                if name in own:
                    continue
                if name in homes:
                    raise TypeError(
                        f"unexpected keyword argument {name!r}; pass it to {homes[name]}"
                    )
                refuse_misplaced([name])
            return function(*args, **kwargs)

        return cast(F, checked)

    return decorate
