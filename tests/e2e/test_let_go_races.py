"""A refused uninstall goes on to its deletes, and whatever happens between its requests must not let one through."""

import contextlib

import pytest

from harness.helm import encode_record
from harness.kube import ApiError, path_of


def begin_uninstall(release):
    """Helm's first request."""
    record = release.records()[1]
    record["info"]["status"] = "uninstalling"
    with pytest.raises(ApiError, match="belay refused to uninstall"):
        release.kube.patch(*release.secret(1), {"metadata": {"labels": {"status": "uninstalling"}}, "data": {"release": encode_record(record)}})


def delete_as_helm(kube, *objects):
    for each in objects:
        with contextlib.suppress(ApiError):
            kube.request("DELETE", path_of(*each), propagationPolicy="Background")


@pytest.mark.parametrize("flags", [[], ["--to", "next"]], ids=["let-go", "handed-over"])
def test_a_let_go_in_the_middle_of_it(protected, kube, belay, flags):
    before = protected.uids()
    begin_uninstall(protected)
    belay.on(protected, "let-go", "--yes", *flags)
    delete_as_helm(kube, protected.deployment, protected.claim, ("ConfigMap", protected.ns, protected.name))
    assert protected.uids() == before and not protected.secrets()


def test_a_delete_that_the_api_server_asks_about_twice(protected, kube):
    """It does when the object has changed since its cache had it."""
    config = ("ConfigMap", protected.ns, protected.name)
    begin_uninstall(protected)
    delete_as_helm(kube, config)
    kube.patch(*config, {"data": {"changed": "meanwhile"}})
    delete_as_helm(kube, config)
    assert kube.is_live(*config)
