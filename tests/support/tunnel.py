"""An HTTP proxy on loopback that answers CONNECT."""

import select
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.asked.append((self.path, self.headers["proxy-authorization"]))
        self.send_response(200)
        self.end_headers()
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as target:
            other = {target: self.connection, self.connection: target}
            while data := (source := select.select(other, [], [])[0][0]).recv(2**16):
                other[source].sendall(data)

    def log_message(self, *args):
        pass


class Tunnel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.asked, self.address = [], f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, *args):
        """A client that has left."""

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
