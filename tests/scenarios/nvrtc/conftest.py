import pytest

from nvrtc_jobs import NvrtcJobs


@pytest.fixture
def nvrtc(host, plain_build):
    return NvrtcJobs(host, plain_build)
