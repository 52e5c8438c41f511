import pytest
import torch
from hypothesis import settings
from hypothesis.internal.conjecture import providers

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")
# Hypothesis also draws the literals of every project module imported so far, which would make the
# examples depend on the test order. It has no setting for this.
providers.is_local_module_file = lambda path: False


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
