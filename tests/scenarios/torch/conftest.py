"""The fixtures that start Python with Triton alone, or with torch."""

import pytest

from framework_jobs import ForkServers
from torch_children import TORCH, TRITON, TorchJobs


@pytest.fixture(scope="session")
def triton_servers():
    with ForkServers(TRITON) as servers:
        yield servers


@pytest.fixture(scope="session")
def torch_servers():
    with ForkServers(TORCH) as servers:
        yield servers


@pytest.fixture
def triton_jobs(host, triton_servers):
    with TorchJobs(host, triton_servers) as jobs:
        yield jobs


@pytest.fixture
def torch_jobs(host, torch_servers):
    with TorchJobs(host, torch_servers) as jobs:
        yield jobs
