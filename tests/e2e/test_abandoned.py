"""A request that the API server gave up on shows in the metrics."""

import signal
import socket

from harness.process import eventually

ABANDONED = "belay_webhook_abandoned_total"


def test_a_request_that_timed_out_is_counted(agent, protected, kube):
    socket.create_connection(("127.0.0.1", agent.webhook_port)).close()
    assert kube.refusal(*protected.claim, dryRun="All")
    before = agent.metrics()[ABANDONED]
    assert before == 0

    agent.process.send_signal(signal.SIGSTOP)
    try:
        assert kube.refusal(*protected.claim)
    finally:
        agent.process.send_signal(signal.SIGCONT)

    eventually(lambda: agent.metrics()[ABANDONED] > before)
