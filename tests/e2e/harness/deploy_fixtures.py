"""Fixtures for the tests of apply and rollback."""

import pytest

from harness.charts import copy_chart
from harness.deploy import Deployer, HelmSwitch


@pytest.fixture(scope="module")
def helm_switch(tmp_path_factory):
    return HelmSwitch(tmp_path_factory.mktemp("switch"))


@pytest.fixture
def alone(no_agent, belay, helm, helm_switch, release, tmp_path):
    """Deploys `release` with no agent and no guard."""
    helm_switch.use(helm.major)
    helm_switch.install(belay)
    return Deployer(belay, release, tmp_path)


@pytest.fixture
def deploying_agent(agents, helm, helm_switch):
    """An agent that runs the test's Helm. It lasts until a test asks for none."""
    helm_switch.use(helm.major)
    if not (agents.made and agents.made[-1].process.running):
        agents.clear()
        agent = agents.make()
        helm_switch.install(agent.cli)
        agent.start()
    return agents.made[-1]


@pytest.fixture
def deploy(deploying_agent, belay, release, tmp_path):
    """Deploys `release` through the agent."""
    return Deployer(belay, release, tmp_path)


@pytest.fixture
def chart(tmp_path):
    """chart(version, app_version, files) is the folder of a variant of charts/app."""
    made = []

    def make(*arguments, **options):
        made.append(copy_chart(tmp_path / f"chart{len(made)}" / "app", *arguments, **options))
        return made[-1]

    return make
