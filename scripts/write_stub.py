"""Write qqjax/__init__.pyi, from which editors and type checkers learn the registry's names."""

from pathlib import Path

from qqjax import registry

PATH = Path(registry.__file__).with_name("__init__.pyi")


def stub():
    places = sorted((module, name) for name, module in registry.MODULES.items())
    places = [("qqjax", "core"), ("qqjax", "datasets"), *places]
    lines = [f"from {module} import {name} as {name}\n" for module, name in places]
    return "".join(["# Written by scripts/write_stub.py.\n", *lines])


if __name__ == "__main__":
    PATH.write_text(stub())
