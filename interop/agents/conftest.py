import pytest

from interop.agents.stub import Stub


@pytest.fixture(scope="session")
def stub():
    with Stub() as server:
        yield server
        server.shutdown()
