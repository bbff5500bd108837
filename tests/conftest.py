import os
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from refimpl.backend import resolve

_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=60, derandomize=True, **_common)
settings.register_profile("thorough", max_examples=1500, **_common)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--backend", action="append", help="test this backend; it must be installed")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        names = metafunc.config.getoption("backend") or ["numpy", *["numba"] * bool(find_spec("numba"))]
        metafunc.parametrize("backend", names, indirect=True, scope="session")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "backend" in item.fixturenames:
            item.add_marker("backend")


@pytest.fixture(scope="session")
def backend(request):
    return resolve(request.param).name


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("CAYLEY_MIDPOINT_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set CAYLEY_MIDPOINT_DATA to the folder of public data")
    return Path(folder)
