import pytest
from services import companions
from support import wait_until


@pytest.fixture(autouse=True)
def leaves_no_companion(tmp_path):
    """One that still owes something would try for minutes, at a port that a later test may get."""
    yield
    try:
        wait_until(lambda: not companions(tmp_path), 20)
    finally:
        for process in companions(tmp_path):
            process.kill()
