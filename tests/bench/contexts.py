"""Times one command on many contexts, near and far."""

import asyncio
import socket
import threading
from urllib.parse import urlsplit

from harness.engines import endpoint_of
from harness.users import write_contexts

CONTEXTS = 60
ROUND_TRIP = 0.03
TIMEOUT = 2


class Distance:
    """Relays a loopback port to `target`, and holds what passes for half a round trip each way."""

    def __init__(self, target):
        self._target = target
        self._connections = set()  # The event loop holds its tasks only weakly.
        listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port = listener.getsockname()[1]
        threading.Thread(target=asyncio.run, args=[self._serve(listener)], daemon=True).start()

    async def _serve(self, listener):
        async with await asyncio.start_server(self._connect, sock=listener, backlog=256) as server:
            await server.serve_forever()

    async def _connect(self, near_reader, near_writer):
        self._connections.add(asyncio.current_task())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
        await asyncio.gather(self._relay(near_reader, far_writer), self._relay(far_reader, near_writer), return_exceptions=True)
        self._connections.remove(asyncio.current_task())

    async def _relay(self, reader, writer):
        later = asyncio.get_running_loop().call_later
        try:
            while data := await reader.read(65536):
                later(ROUND_TRIP / 2, writer.write, data)
        finally:
            later(ROUND_TRIP, writer.close)


class Contexts:
    """A kubeconfig whose contexts all lead to one cluster, but for one that leads nowhere."""

    def __init__(self, state, far=False, aliases=False):
        self._cli, agent, changes = state.agent.cli, state.agent, {}
        if far:
            changes = {"server": f"https://127.0.0.1:{Distance(urlsplit(endpoint_of(state.cluster)['server']).port).port}"}
            agent.flags += ["--grpc-advertise", f"127.0.0.1:{Distance(agent.grpc_port).port}"]
        state.set_guard(False)
        state.set_guard(True)
        self._silent = socket.create_server(("127.0.0.1", 0))
        self._names = [f"cluster-{number}" for number in range(CONTEXTS)]
        contexts = {name: changes for name in self._names} | {"dead": {"server": f"https://127.0.0.1:{self._silent.getsockname()[1]}"}}
        self._all = write_contexts(state.cluster, state.folder / "contexts", contexts, aliases)

    def _status(self, *flags, expect=0):
        return self._cli.run("status", "-A", "--kubeconfig", self._all, *flags, expect=expect).stdout

    def one(self):
        self._status("--context", self._names[0])

    def many(self):
        assert self._status("--contexts", ",".join(self._names)).endswith(f"{CONTEXTS} of {CONTEXTS} contexts answered.\n")

    def with_a_dead_one(self):
        text = self._status("--all-contexts", "--context-timeout", f"{TIMEOUT}s", expect=1)
        assert text.endswith(f"{CONTEXTS} of {CONTEXTS + 1} contexts answered.\n")
