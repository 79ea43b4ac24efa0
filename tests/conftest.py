import json
from pathlib import Path

import numpy as np
import pytest

import fsdr

GOLDEN = Path(__file__).parent / "golden"
AUTOMOBILE = Path(__file__).parents[2] / "shared" / "data" / "automobile.csv"


def pytest_addoption(parser):
    parser.addoption(
        "--backend", choices=["native", "numpy"], help="run on this backend; fail if it is missing"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    swept = set()
    for item in filter(lambda item: item.get_closest_marker("sweep"), items):
        if item.function in swept:
            item.add_marker("slow")
        swept.add(item.function)


def pytest_report_header(config):
    return f"fsdr: {config.getoption('--backend') or fsdr.backend_info()}"


@pytest.fixture(autouse=True, scope="session")
def backend(request):
    name = request.config.getoption("--backend") or fsdr.backend_info().name
    with fsdr.use_backend(name):
        assert fsdr.backend_info().name == name
        yield name


@pytest.fixture(scope="session")
def expected():
    """What R's itdr 2.0.1 and dr compute on the golden sample and the automobile data."""
    return json.loads((GOLDEN / "expected.json").read_text())


@pytest.fixture
def golden_sample():
    table = np.loadtxt(GOLDEN / "sample.csv", delimiter=",", skiprows=1)
    return table[:, :-1], table[:, -1]


@pytest.fixture
def automobile():
    """The predictors and the price, from the 1985 Automobile data (J. Schlimmer, UCI)."""
    if not AUTOMOBILE.exists():
        pytest.skip("the automobile data is not beside the checkout")
    table = np.loadtxt(AUTOMOBILE, delimiter=",", skiprows=1)
    return table[:, :-1], table[:, -1]
