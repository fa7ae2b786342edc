"""What `help()`, an editor and a tool that reads annotations find on each public name."""

import importlib
import inspect
import re
import typing

import pytest

MODULES = [
    "syncstream",
    "syncstream.testing",
    "syncstream.resumable",
    "syncstream.notebook",
    "syncstream.types",
]
PUBLIC = {
    name: getattr(module, name)
    for module in map(importlib.import_module, MODULES)
    for name in module.__all__
}
FUNCTIONS = {name: value for name, value in PUBLIC.items() if inspect.isfunction(value)}
CLASSES = {
    name: value
    for name, value in PUBLIC.items()
    if inspect.isclass(value) and not typing.get_origin(value)
}


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("syncstream")


def methods():
    """Yield the public and special methods and the properties that this package defines."""
    for owner, cls in CLASSES.items():
        for name in dir(cls):
            member = inspect.getattr_static(cls, name, None)
            function = member.fget if isinstance(member, property) else member
            if inspect.isfunction(function) and is_ours(function) and not re.match("_[^_]", name):
                yield f"{owner}.{name}", function


CALLABLES = {**FUNCTIONS, **dict(methods())}


def classes_in(hint):
    """Yield each class in an annotation such as `Reply[ChatCompletion] | None`."""
    if inspect.isclass(outer := typing.get_origin(hint) or hint):
        yield outer
    for argument in typing.get_args(hint):
        yield from classes_in(argument)


def test_type_hints_resolve_and_what_is_returned_can_be_imported():
    problems = {}
    for name, function in CALLABLES.items():
        try:
            returned = typing.get_type_hints(function).get("return")
        except NameError as error:
            problems[name] = error
            continue
        for cls in filter(is_ours, classes_in(returned)):
            if cls not in CLASSES.values():
                problems[name] = cls
    assert problems == {}


def test_type_hints_can_be_asked_of_every_class_even_one_with_a_base_in_requests():
    hints = {name: typing.get_type_hints(cls) for name, cls in CLASSES.items()}
    assert {"StreamError", "StreamAdapter"} <= hints.keys()


def test_the_types_of_the_fields_of_every_result_can_be_imported():
    # Whatever passes is in CLASSES and is checked in its turn, so this reaches every depth.
    records = [cls for cls in CLASSES.values() if issubclass(cls, (dict, tuple))]
    hints = [hint for cls in records for hint in typing.get_type_hints(cls).values()]
    inner = {cls for hint in hints for cls in classes_in(hint) if is_ours(cls)}
    assert CLASSES["ChatMessage"] in inner
    assert inner - set(CLASSES.values()) == set()


def test_every_class_has_a_docstring_of_its_own():
    # A named tuple with no docstring is given its signature as one.
    docs = {name: vars(cls).get("__doc__") or "" for name, cls in CLASSES.items()}
    assert [name for name, doc in docs.items() if not doc or doc.startswith(f"{name}(")] == []


def test_every_method_has_a_docstring():
    # A property inherits a docstring, but its getter does not, so each is looked up on its class.
    paths = {name: name.split(".") for name, _ in methods() if "__" not in name}
    named = {name: getattr(CLASSES[owner], member) for name, (owner, member) in paths.items()}
    assert [name for name, function in named.items() if not inspect.getdoc(function)] == []


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_functions_docstring_names_each_argument(name):
    arguments = set(inspect.signature(FUNCTIONS[name]).parameters)
    words = set(re.findall(r"\w+", FUNCTIONS[name].__doc__))
    assert arguments - words <= {"options_and_requests_kwargs"}
