from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of recordings, traces and manifests, which the project does not ship."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "oracle").is_dir():
        pytest.skip("needs the recordings, traces and manifests in ../shared")
    return folder
