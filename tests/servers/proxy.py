import asyncio
import ssl
import threading
from contextlib import suppress

from tests.servers.server import HOST


class Proxy:
    """One address in front of a port on loopback. A new `port` applies to new connections only.

    With `tls`, a certificate and its key, it ends TLS.
    """

    def __init__(self, port, tls=None):
        self.port, context = port, tls and ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        if tls:
            context.load_cert_chain(*tls)
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._server = self._runner.run(asyncio.start_server(self._serve, HOST, 0, ssl=context))
        self.address = f"{HOST}:{self._server.sockets[0].getsockname()[1]}"
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    async def _serve(self, reader, writer):
        async def pump(source, sink):
            with suppress(OSError):
                while data := await source.read(1 << 16):
                    sink.write(data)
            sink.close()

        with suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection(HOST, self.port)
            await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))
        writer.close()

    def _run(self):
        with self._runner:
            self._runner.run(self._closing.wait())
            self._server.close()

    def __enter__(self):
        self._loop = self._runner.get_loop()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()
