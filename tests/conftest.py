import pytest

from tests import helpers


@pytest.fixture
def launch():
    """Starts launch.py, and kills what a failed test leaves running."""
    started = []

    def start(*arguments, **options):
        started.append(helpers.launch(*arguments, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()
