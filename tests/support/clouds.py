"""Azure, Bedrock and Vertex on loopback: the strict provider, behind each cloud's URLs and login.

    with Bedrock([Answer("Hi")]) as cloud:
        os.environ.update(cloud.environment(tmp_path))

Each also stands in for the service that gives a machine its credentials.
"""

import base64
import hashlib
import hmac
import io
import json
import re
import secrets
import struct
import time
import zlib
from datetime import UTC, datetime
from urllib.parse import parse_qsl, quote, unquote

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.support.provider import Provider, _Handler
from tests.support.provider_rules import Refusal, require

KEY = "cloud-key-5f1c9e27b3d8"
REGION, PROJECT = "us-east-1", "shop-prod"


def allow(holds, message):
    if not holds:
        raise Refusal(message, trouble="auth")


class Cloud(Provider):
    def __init__(self, script=()):
        super().__init__(script)
        self.bodies = []
        """As they arrived. Those in `requests` have what the URL said put back."""
        self.RequestHandlerClass = _CloudHandler
        self.paths = []
        """Each model request's path and query, as they were sent."""
        self.tokens = []
        """The tokens that were issued. Only the last is accepted."""
        self.token_lifetime_s, self.login_delay_s, self.login_status = 3600, 0, 200

    def issue(self):
        self.tokens.append(f"issued-{secrets.token_hex(12)}")
        return self.tokens[-1], int(time.time() + self.token_lifetime_s)

    def check_bearer(self, headers):
        given = headers.get("authorization")
        allow(given in [f"Bearer {each}" for each in (KEY, *self.tokens[-1:])], f"Bad {given}")


class Azure(Cloud):
    def environment(self, folder):
        return {
            "AZURE_OPENAI_ENDPOINT": f"{self.url}/",
            "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
            "IDENTITY_ENDPOINT": f"{self.url}/token",
            "IDENTITY_HEADER": "identity-header-81c2",
        }

    def log_in(self, query, headers, data):
        assert headers["x-identity-header"] == "identity-header-81c2"
        assert query["resource"] == "https://cognitiveservices.azure.com"
        token, expiry = self.issue()
        return {"access_token": token, "expires_on": expiry, "resource": query["resource"]}

    def route(self, path, query, headers, data, body):
        if headers.get("api-key") != KEY or "authorization" in headers:
            self.check_bearer(headers)
        version = query.get("api-version", "v1")
        if path.startswith("/openai/v1/"):
            require(version in ("v1", "preview"), "API version not supported")
            return path.removeprefix("/openai")
        if path == "/openai/responses":
            require("2025-03-01" <= version < "3", "Responses needs 2025-03-01-preview or later")
            return "/v1/responses"
        require(path == f"/openai/deployments/{body['model']}/chat/completions", "No such path")
        require(version[0].isdigit(), "API version not supported")
        return "/v1/chat/completions"


class Bedrock(Cloud):
    ACCESS_KEY, SECRET_KEY = "ASIALOOPBACK0EXAMPLE", "loopback/Secret+7d41c0b95e2a"
    region = REGION

    def environment(self, folder):
        return {
            "AWS_REGION": REGION,
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.url}/token",
            "ANTHROPIC_BEDROCK_BASE_URL": self.url,
            "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": f"{self.url}/anthropic",
            "AWS_BEDROCK_BASE_URL": f"{self.url}/openai/v1",
        }

    def log_in(self, query, headers, data):
        token, expiry = self.issue()
        keys = {"AccessKeyId": self.ACCESS_KEY, "SecretAccessKey": self.SECRET_KEY}
        return keys | {
            "Token": token,
            "Expiration": datetime.fromtimestamp(expiry, UTC).isoformat(),
        }

    def route(self, path, query, headers, data, body):
        if invoked := re.fullmatch(r"/model/([^/]+)/invoke-with-response-stream", path):
            require(not {"model", "stream"} & body.keys(), "Extra inputs are not permitted")
            version = headers["anthropic-version"] = body["anthropic_version"]
            body |= {"model": unquote(invoked[1]), "stream": True}
            is_old = re.search(r"-v\d", body["model"])
            require(not is_old or version == "bedrock-2023-05-31", "Invalid API version")
        on_mantle = not invoked and re.fullmatch(r"(anthropic|openai)\.[^:]+", body["model"])
        if headers["authorization"].startswith("Bearer "):
            self.check_bearer(headers)
        else:
            self._check_signature(path, headers, data, "bedrock-mantle" if on_mantle else "bedrock")
        require(invoked or re.match("/(anthropic|openai)/v1/", path), "No such path")
        return "/v1/messages" if invoked else path[path.index("/v1/") :]

    def _check_signature(self, path, headers, data, service):
        """Signature Version 4, worked out without botocore."""
        fields = dict(re.findall(r"(\w+)=([^, ]+)", headers["authorization"]))
        moment, signed = headers["x-amz-date"], fields["SignedHeaders"]
        scope = [moment[:8], self.region, service, "aws4_request"]
        allow(fields["Credential"] == "/".join([self.ACCESS_KEY, *scope]), "Wrong scope")
        token = headers.get("x-amz-security-token")
        allow(token == (self.tokens or [None])[-1], f"The security token {token} is invalid")
        lines = "".join(f"{name}:{headers[name]}\n" for name in signed.split(";"))
        request = "\n".join(["POST", quote(path), "", lines, signed, _sha256(data)])
        text = "\n".join(["AWS4-HMAC-SHA256", moment, "/".join(scope), _sha256(request.encode())])
        signature = f"AWS4{self.SECRET_KEY}".encode()
        for part in (*scope, text):
            signature = hmac.digest(signature, part.encode(), "sha256")
        allow(signature.hex() == fields["Signature"], f"The signature does not match {request}")


class Vertex(Cloud):
    private_key = rsa.generate_private_key(65537, 2048)
    region = "global"

    def environment(self, folder):
        pem = self.private_key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        account = {
            "type": "service_account",
            "project_id": PROJECT,
            "client_email": "fleet@example.com",
            "private_key": pem.decode(),
            "token_uri": f"{self.url}/token",
        }
        (file := folder / "google.json").write_text(json.dumps(account))
        return {
            "GOOGLE_APPLICATION_CREDENTIALS": str(file),
            "CLOUD_ML_REGION": self.region,
            "ANTHROPIC_VERTEX_BASE_URL": f"{self.url}/v1",
        }

    def log_in(self, query, headers, data):
        signed, _, signature = dict(parse_qsl(data))[b"assertion"].rpartition(b".")
        signature = base64.urlsafe_b64decode(signature + b"==")
        self.private_key.public_key().verify(signature, signed, padding.PKCS1v15(), hashes.SHA256())
        assert b"auth/cloud-platform" in base64.urlsafe_b64decode(signed.split(b".")[1] + b"==")
        return {"access_token": self.issue()[0], "expires_in": self.token_lifetime_s}

    def route(self, path, query, headers, data, body):
        self.check_bearer(headers)
        rest = unquote(path).removeprefix(f"/v1/projects/{PROJECT}/locations/{self.region}/")
        if rest == "endpoints/openapi/chat/completions":
            require("/" in body["model"], "Expected <publisher>/<model>")
            return "/v1/chat/completions"
        named = re.fullmatch(r"publishers/anthropic/models/([^/]+):streamRawPredict", rest)
        require(named and "model" not in body, "No such path")
        headers["anthropic-version"], body["model"] = body["anthropic_version"], named[1]
        return "/v1/messages"


class _CloudHandler(_Handler):
    def do_POST(self):
        cloud, connection = self.server, self.rfile
        path, _, query = self.path.partition("?")
        headers = {name.lower(): value for name, value in self.headers.items()}
        data = connection.read(int(headers.get("content-length", 0)))
        if path == "/token":
            self._log_in(dict(parse_qsl(query)), headers, data)
            return
        cloud.paths.append(self.path)
        body, self.is_binary = json.loads(data), path.endswith("/invoke-with-response-stream")
        cloud.bodies.append(json.loads(data))
        try:
            self.path = cloud.route(path, dict(parse_qsl(query)), headers, data, body)
        except Refusal as refusal:
            self._send_json(refusal.failure.on("openai")[0], {"message": str(refusal)}, {})
            return
        # From here on, it is a request to the model's maker.
        data = json.dumps(body).encode()
        self.rfile, self.headers = io.BytesIO(data), headers | {"content-length": str(len(data))}
        try:
            super().do_POST()
        finally:
            self.rfile = connection

    def do_GET(self):
        self.do_POST()

    def _log_in(self, query, headers, data):
        cloud = self.server
        cloud.closed.wait(cloud.login_delay_s)
        if cloud.login_status == 200:
            self._send_json(200, cloud.log_in(query, headers, data), {})
        else:
            error = "invalid_grant" if cloud.login_status < 500 else "temporarily_unavailable"
            body = {"error": error, "statusCode": cloud.login_status}  # Google's, and Azure's
            self._send_json(cloud.login_status, body, {"retry-after": "0"})

    def _start(self, status, headers):
        if headers["content-type"] == "text/event-stream" and self.is_binary:
            headers = headers | {"content-type": "application/vnd.amazon.eventstream"}
        super()._start(status, headers)

    def _send_event(self, event):
        if not self.is_binary:
            super()._send_event(event)
            return
        frame = event if isinstance(event, bytes) else chunk_frame(event)
        for piece in (frame[:7], frame[7:]):  # a frame need not arrive whole
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))


def chunk_frame(event):
    payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}
    return _frame({":message-type": "event", ":event-type": "chunk"}, payload)


def exception_frame(kind, message):
    return _frame({":message-type": "exception", ":exception-type": kind}, {"message": message})


def _frame(headers, payload):
    """One message of an AWS event stream."""
    head = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in (headers | {":content-type": "application/json"}).items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", len(head) + len(body) + 16, len(head))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + body
    return message + struct.pack(">I", zlib.crc32(message))


def _sha256(data):
    return hashlib.sha256(data).hexdigest()
