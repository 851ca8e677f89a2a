import pytest


@pytest.fixture(params=["local", "tls", "tls-kept"])
def via(request):
    """The options for each way that a program's streams can take to a runner."""
    if request.param == "local":
        return []
    return [request.getfixturevalue("agent"), "--keep", "0" if request.param == "tls" else "60"]
