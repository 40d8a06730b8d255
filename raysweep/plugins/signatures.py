"""The arguments that a user's function requests by naming them as parameters."""

import inspect
from collections.abc import Collection, Sequence
from typing import Any

from raysweep import validation
from raysweep.errors import InputError


def find_named_parameters(
    subject: str, function: Any, leading: Sequence[str], available: Collection[str]
) -> dict[str, inspect.Parameter]:
    """Return the parameters of `function` that are named after an entry of `available`.

    A keyword that `functools.partial` has bound is excluded.

    Args:
        subject: The start of an error message, such as "The metric my_metric".
        function: The user's function.
        leading: The arguments that are always passed first, by position.
        available: The names of the arguments that can be passed by keyword.

    Raises:
        InputError: If `function` cannot take `leading`, or requires an argument that is unknown.
    """
    try:
        signature = inspect.signature(function)
        positional = signature.bind_partial(*leading).arguments
    except (TypeError, ValueError) as error:
        # For a partial with an unknown keyword, the cause names that keyword.
        raise InputError(
            f"{subject} must be a function of ({', '.join(leading) or 'lam'}): "
            f"{error.__cause__ or error}."
        ) from None
    named = {}
    for name, parameter in signature.parameters.items():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if is_variadic or name in positional or name in getattr(function, "keywords", ()):
            continue
        if name in available:
            named[name] = parameter
        elif parameter.default is parameter.empty:
            after = f" after ({', '.join(leading)})" if leading else ""
            raise InputError(
                f"{subject} has the unknown parameter {name!r}{after}. Give it a default, or "
                f"rename it. {validation.format_choices(name, available)}"
            )
    return named
