import pytest


@pytest.fixture
def build(pets, out, command):
    """Builds `pets` into `out`, small, with any further flags."""
    return lambda *more, status=0: command(
        "build", "--input", pets, "--output", out, "--size=8", "--shard_size=10", *more, status=status
    )
