"""An OpenID Connect issuer on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa


class Issuer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/realm"
        self.keys, self.fetches, self.down = {}, 0, False
        self.rotate("first")
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def rotate(self, key_id, algorithm="ES256"):
        """Withdraws the keys, and publishes a new one."""
        key = ec.generate_private_key(ec.SECP256R1()) if algorithm == "ES256" else rsa.generate_private_key(65537, 2048)
        self.keys = {key_id: (key, algorithm)}

    def token(self, *, key=None, key_id=None, **claims):
        ((own_id, (own_key, algorithm)),) = self.keys.items()
        claims = {"iss": self.url, "aud": "agents", "sub": "ada", "exp": time.time() + 600, **claims}
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(claims, key or own_key, algorithm, headers={"kid": key_id or own_id})

    def documents(self):
        keys = [
            {**jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True), "kid": id, "use": "sig"}
            for id, (key, algorithm) in self.keys.items()
        ]
        return {
            "/realm/.well-known/openid-configuration": {"issuer": self.url, "jwks_uri": f"{self.url}/keys"},
            "/realm/keys": {"keys": keys},
        }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.server.down:
            return self.send_error(502)
        self.server.fetches += self.path.endswith("/keys")
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(self.server.documents()[self.path]).encode())

    def log_message(self, *_):
        pass
