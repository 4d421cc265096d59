import pytest


@pytest.fixture(autouse=True)
def unchanging_packages(request, monkeypatch):
    """Listing the real ones takes most of a second."""
    if not request.node.get_closest_marker("stack"):
        monkeypatch.setattr("trinity_ops.base.provenance.packages", lambda modules=(): {})
