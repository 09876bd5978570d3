import pytest

from fusewright.backends.cuda.driver import find_capability


@pytest.fixture(params=["cuda-sim", "cuda"])
def target(request):
    if request.param == "cuda" and find_capability(0) is None:
        pytest.skip("needs a real GPU")
    return request.param
