"""Fixtures. All tests share one control plane, and each has a namespace of its own.

A test runs with Helm 3 unless it is marked `both_helms`. BELAY names the binary; the default is build/belay.
A module marked `on_node` gets a cluster that runs pods instead: see harness/node.py.
"""

import secrets
import shutil
from collections import Counter

import pytest

pytest.register_assert_rewrite("harness")

from harness.belay import Agents, Belay
from harness.helm import Helm, Release
from harness.kube import Cluster, Kube
from harness.node import Node, obstacle
from harness.process import eventually
from harness.skips import pytest_terminal_summary  # pytest finds the hook here.

LOG_LINES_SHOWN = 15


def pytest_configure(config):
    config.addinivalue_line("markers", "both_helms: run once with Helm 3 and once with Helm 4")
    config.addinivalue_line("markers", "on_node: run the whole module on the cluster that has a real node")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_helms"):
        metafunc.parametrize("helm", [3, 4], ids=["helm3", "helm4"], indirect=True)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Workers take whole files in this order. With the largest first, they finish together."""
    sizes = Counter(item.path for item in items)
    items.sort(key=lambda item: (-sizes[item.path], item.path))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.failed and "agents" in item.funcargs:
        for agent in item.funcargs["agents"].made:
            report.sections.append(("agent log", "\n".join(agent.log.splitlines()[-LOG_LINES_SHOWN:])))


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    cluster.control("up")
    yield cluster
    cluster.control("down")
    shutil.rmtree(cluster.folder / "etcd")


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    if reason := obstacle(folder):
        pytest.skip(f"this host cannot run a node: {reason}")
    with Node(folder) as node:
        yield node


@pytest.fixture(scope="module")
def cluster(request):
    if request.node.get_closest_marker("on_node"):
        node = request.getfixturevalue("node")
        with node.network():
            yield node
    else:
        yield request.getfixturevalue("control_plane")


@pytest.fixture(scope="module")
def kube(cluster):
    return Kube(cluster)


@pytest.fixture
def ns(kube):
    name = f"test-{secrets.token_hex(4)}"
    kube.create("Namespace", None, name)
    # Until this exists Pods are rejected, and their controllers back off.
    eventually(lambda: kube.get("ServiceAccount", name, "default"))
    return name


@pytest.fixture
def helm(request, cluster, tmp_path):
    helm = Helm(getattr(request, "param", 3), cluster, tmp_path / "helm")
    yield helm
    helm.kill_spawned()


@pytest.fixture
def new_release(helm, kube, ns):
    """Names are unique, because belay looks for a Helm process that names the release."""
    return lambda chart="app": Release(helm, kube, ns, f"app-{secrets.token_hex(4)}", chart)


@pytest.fixture
def release(new_release):
    """A release of charts/app that is not installed yet."""
    return new_release()


@pytest.fixture
def belay(cluster, tmp_path):
    return Belay(cluster, tmp_path / "belay")


@pytest.fixture(scope="module")
def agents(cluster, kube, tmp_path_factory):
    agents = Agents(cluster, kube, lambda: tmp_path_factory.mktemp("agent"))
    yield agents
    agents.clear()


@pytest.fixture
def agent(agents):
    """A running agent that the module's tests share. Leave it running."""
    agent = agents.shared()
    yield agent
    assert agent.process.running, "the agent died"


@pytest.fixture
def no_agent(agents):
    """A cluster with no agent and no guard."""
    agents.clear()


@pytest.fixture
def new_agent(agents):
    """new_agent(*flags) starts an agent for this test alone. Until then there is none."""
    agents.clear()
    yield lambda *flags: agents.make(*flags).start()
    agents.clear()


@pytest.fixture
def protected(agent, release):
    """A deployed release that holds a claim, under the shared agent's guard."""
    release.install(pvc=True)
    agent.await_protected(release)
    return release
