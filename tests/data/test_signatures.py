"""Python 3.14 evaluates annotations on demand, in a scope where a method can shadow a module."""

import importlib
import inspect
import pkgutil

import pytest

import stgraph.data
import stgraph.datasets

MODULE_NAMES = [
    module.name
    for package in (stgraph.data, stgraph.datasets)
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
]


def iter_functions(namespace, module_name):
    for member in vars(namespace).values():
        if isinstance(member, classmethod):
            member = member.__func__
        elif isinstance(member, property):
            member = member.fget
        if getattr(member, "__module__", None) != module_name:
            continue
        if inspect.isclass(member):
            yield from iter_functions(member, module_name)
        elif inspect.isfunction(member):
            yield member


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_annotations_can_be_evaluated(module_name):
    for function in iter_functions(importlib.import_module(module_name), module_name):
        inspect.signature(function)
