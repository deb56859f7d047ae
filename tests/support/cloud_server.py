"""A stand-in for Azure, Bedrock and Vertex, and for their token services. Nothing here uses the package's own code."""

import base64
import hashlib
import hmac
import json
import re
import struct
import time
import zlib
from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import quote, unquote

from .loopback import Loopback, Raw
from .model_server import ModelServer

KEY = "cloud-test-key"
_OPENAI = r"/(chat/completions|responses)"
_PLACE = "/v1/projects/shop/locations/global"
_PATHS = {
    "azure": rf"/openai/v1{_OPENAI}|/anthropic/v1/messages",
    "bedrock": rf"/openai/v1{_OPENAI}|/model/(?P<model>[^/]+)/invoke(?P<binary>-with-response-stream)?",
    "bedrock-mantle": rf"/openai/v1{_OPENAI}|/anthropic/v1/messages",
    "vertex": rf"{_PLACE}/endpoints/openapi/chat/completions"
    rf"|{_PLACE}/publishers/anthropic/models/(?P<model>[^/:]+):(?P<action>rawPredict|streamRawPredict)",
}


def frame(payload, **headers):
    """One message of AWS's binary event stream."""
    head = b""
    for name, value in headers.items():
        name = f":{name.replace('_', '-')}".encode()
        head += bytes([len(name)]) + name + b"\7" + struct.pack(">H", len(value)) + value.encode()
    prelude = struct.pack(">II", len(head) + len(payload) + 16, len(head))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + payload
    return message + struct.pack(">I", zlib.crc32(message))


def chunk(event):
    payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "abcdef"}
    return frame(json.dumps(payload).encode(), message_type="event", event_type="chunk")


def exception(kind, message):
    return frame(json.dumps({"message": message}).encode(), message_type="exception", exception_type=kind)


def binary(parts):
    return Raw(iter(parts), content_type="application/vnd.amazon.eventstream")


def signature(seen, secret, scope, names):
    """Signature Version 4, computed from the request as it arrived."""
    headers = [f"{name}:{seen.headers[name]}" for name in names.split(";")]
    request = [seen.method, quote(seen.path), "", *headers, "", names, hashlib.sha256(seen.content).hexdigest()]
    digest = hashlib.sha256("\n".join(request).encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{seen.headers['x-amz-date']}\n{scope}\n{digest}"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


class TokenServer(Loopback):
    """Issues numbered tokens, in a reply that each of the three libraries can read."""

    def __init__(self):
        super().__init__()
        self.issued, self.faults, self.lifetime, self.padding = [], [], 7200, ""

    def handle(self, seen):
        if self.faults:
            fault = self.faults.pop(0)
            return fault() if callable(fault) else fault
        self.issued.append(token := f"issued-token-{len(self.issued)}-{self.padding}")
        ends = int(time.time() + self.lifetime)
        oauth = {"access_token": token, "token_type": "Bearer", "expires_in": self.lifetime, "expires_on": ends}
        aws = {"AccessKeyId": "AKIDTEST", "SecretAccessKey": f"secret-{token[:16]}", "Token": token}
        return {**oauth, **aws, "Expiration": datetime.fromtimestamp(ends, UTC).isoformat()}


class CloudServer(ModelServer):
    """Checks what the cloud checks, and passes the request to the strict model server in the vendor's own format."""

    def __init__(self, cloud, tokens):
        super().__init__()
        self.cloud, self.tokens = cloud, tokens

    def handle(self, seen):
        if not (match := re.fullmatch(_PATHS[self.cloud], seen.path)):
            return self.refuse(404, f"No such path: {seen.path}")
        if not self.is_authorised(seen):
            return self.refuse(403, "The credentials are not valid.")
        parts = match.groupdict()
        if "/endpoints/" in seen.path and "/" not in seen.body["model"]:
            return self.refuse(400, "Malformed publisher model")
        if not parts.get("model"):
            return super().handle(seen)
        extra = {"model", "cache_control", *(["stream"] if self.cloud == "bedrock" else [])} & seen.body.keys()
        if extra or "format" in seen.body.get("output_config", {}) or "anthropic_version" not in seen.body:
            return self.refuse(400, f"Extra inputs are not permitted, or the version is missing: {extra}")
        if self.cloud == "vertex" and seen.body.get("stream", False) != parts["action"].startswith("stream"):
            return self.refuse(400, "The method and the body disagree on streaming.")
        body = {"stream": bool(parts.get("binary")), **seen.body, "model": unquote(parts["model"])}
        answer = super().handle(replace(seen, path="/v1/messages", body=body))
        if parts.get("binary") and answer.content_type == "text/event-stream" and isinstance(answer.body, str):
            whole = b"".join(chunk(json.loads(data)) for data in re.findall("^data: (.*)", answer.body, re.M))
            return binary(whole[start : start + 101] for start in range(0, len(whole), 101))
        return answer

    def refuse(self, status, message):
        self.rejections.append(message)
        return Raw({"message": message}, status)

    def is_authorised(self, seen):
        given = seen.headers.get("authorization", "")
        if signed := re.fullmatch(r"AWS4-HMAC-SHA256 Credential=AKIDTEST/(\S+), SignedHeaders=(\S+), \w+=(\w+)", given):
            scope, names, claimed = signed.groups()
            token = seen.headers.get("x-amz-security-token", "")
            return (
                scope.endswith(f"/eu-west-1/{self.cloud}/aws4_request")
                and {"host", *(name for name in seen.headers if name.startswith("x-amz-"))} <= {*names.split(";")}
                and claimed == signature(seen, f"secret-{token[:16]}", scope, names)
            )
        if self.cloud == "azure" and "/anthropic/" in seen.path and not given:
            return seen.headers.get("x-api-key") == KEY
        keys = [] if self.cloud == "azure" and "/anthropic/" in seen.path else [KEY]
        return given in [f"Bearer {token}" for token in (*keys, *self.tokens.issued)]
