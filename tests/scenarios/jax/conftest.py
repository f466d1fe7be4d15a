"""The `jobs` fixture, which starts Python with JAX."""

import pytest

from framework_jobs import ForkServers, Framework, Jobs

JAX = Framework(
    "jax",
    prefixes=("JAX_",),
    # The fork server passes it to jax.config.
    read_late=("JAX_NUM_CPU_DEVICES",),
    env={"JAX_PLATFORMS": "cpu"},
)


@pytest.fixture(scope="session")
def jax_servers():
    with ForkServers(JAX) as servers:
        yield servers


@pytest.fixture
def jobs(host, jax_servers):
    with Jobs(host, jax_servers) as jobs:
        yield jobs
