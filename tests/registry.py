"""A local stand-in for Confluent's Schema Registry.

It has the routes that Confluent's serializers and streamxml use, and checks no compatibility.
"""

import base64
import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.serialization import MessageField, SerializationContext


class LocalRegistry(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.schemas, self.subjects = [], {}
        self.authorization = None
        """The header that every request must have."""
        self.outage = None
        """A status to answer every request with, or 0 to hang up."""
        self.requests = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def client(self):
        return SchemaRegistryClient({"url": self.url})

    def require_login(self, login):
        self.authorization = "Basic " + base64.b64encode(login.encode()).decode()

    def register(self, subject, schema):
        """Return the schema as the registry describes a subject's version."""
        schema = {key: value for key, value in schema.items() if value and value != "AVRO"}
        if schema not in self.schemas:
            self.schemas.append(schema)
        id, versions = self.schemas.index(schema) + 1, self.subjects.setdefault(subject, [])
        if id not in versions:
            versions.append(id)
        version = {"subject": subject, "version": versions.index(id) + 1}
        return schema | version | {"id": id, "guid": str(uuid.UUID(int=id))}

    def answer(self, path, body):
        if match := re.fullmatch(r"/subjects/([^/]+)(?:/versions(?:/(\d+))?)?", path):
            subject = unquote(match[1])
            schema = body or self.schemas[self.subjects[subject][int(match[2]) - 1] - 1]
            return 200, self.register(subject, schema)
        if match := re.fullmatch(r"/schemas/(ids|guids)/(.+)", path):
            id = int(match[2]) if match[1] == "ids" else uuid.UUID(match[2]).int
            if 0 < id <= len(self.schemas):
                return 200, self.schemas[id - 1]
            return 404, {"error_code": 40403, "message": "Schema not found"}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server
        registry.requests += 1
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if registry.outage == 0:
            return
        if registry.outage:
            status, answer = registry.outage, "No healthy upstream"
        elif registry.authorization not in (None, self.headers["Authorization"]):
            status, answer = 401, {"error_code": 40101, "message": "Unauthorized"}
        else:
            status, answer = registry.answer(urlsplit(self.path).path, body and json.loads(body))
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


def serialize(serializer, value, topic="items", field=MessageField.VALUE, headers=None):
    return serializer(value, SerializationContext(topic, field, headers))


def avro_serializer(registry, *fields, **options):
    """Return Confluent's serializer of a record with these (name, type) fields."""
    from confluent_kafka.schema_registry.avro import AvroSerializer

    members = [{"name": name, "type": kind} for name, kind in fields]
    schema = json.dumps({"type": "record", "name": "Item", "fields": members})
    return AvroSerializer(registry.client(), schema, conf=options)


def protobuf_serializer(registry, source, name="Item", **imports):
    """Return a function that has Confluent's serializer write a mapping as the message `name`."""
    from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
    from google.protobuf import descriptor_pool, json_format, message_factory

    from streamxml.codecs.protobuf import ROOT, compile_files

    pool = descriptor_pool.DescriptorPool()
    for file in compile_files({f"{x}.proto": imports[x] for x in imports} | {ROOT: source}):
        pool.Add(file)
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
    serializer = ProtobufSerializer(message, registry.client())
    return lambda value, context: serializer(json_format.ParseDict(value, message()), context)
