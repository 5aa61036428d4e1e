"""Fixtures of the ledger's tests."""

import pytest

from harness.ledger import PlainRelease, unique


@pytest.fixture
def plain(helm, kube, ns, tmp_path):
    """plain(*objects) is a release of those objects that is not installed yet."""

    def plain(*objects, crds=(), ns=ns, name=None):
        return PlainRelease(helm, kube, ns, name or unique("app"), tmp_path).of(*objects, crds=crds)

    return plain


@pytest.fixture
def installed(plain):
    """installed(*objects) is a deployed release of those objects."""

    def installed(*objects, **options):
        release = plain(*objects, **options)
        release.install()
        return release

    return installed
