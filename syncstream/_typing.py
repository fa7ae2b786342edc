"""The names that Python 3.10's `typing` lacks.

Annotations need them at run time too, for tools that call `typing.get_type_hints`. Type checkers
have `typing_extensions` built in, so it does not have to be installed.
"""

import sys
from typing import TYPE_CHECKING, Any

__all__ = ["Self", "Unpack"]

if sys.version_info >= (3, 11):
    from typing import Self, Unpack
elif TYPE_CHECKING:
    from typing_extensions import Self, Unpack
else:
    Self = Any

    class Unpack:
        def __class_getitem__(cls, options):
            return Any
