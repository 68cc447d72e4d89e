"""Schema Registry: read a record with the schema that it names.

A value or key starts with a zero and the schema's id in four bytes. Newer serializers can put a
one and the schema's GUID in a header instead. In Protobuf, the message's indexes follow either.
"""

import functools
import uuid
from base64 import b64encode
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import msgspec

from streamxml.codecs import json
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError, SettingsError, StreamxmlError

FRAME_BYTES = 5
GUID_FRAME_BYTES = 17
TIMEOUT_SECONDS = 5
_SCHEMA_NOT_FOUND = 40403

Decoder = Callable[[bytes], Any]


class RegistryError(StreamxmlError):
    """The registry refuses us."""

    exit_code = 5


class RegistryUnavailable(RegistryError):
    """The registry does not answer, which is no fault of any record. Try again later."""


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _Schema(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str = "AVRO"
    references: list[_Reference] | None = None


def is_framed(data: bytes) -> bool:
    return len(data) >= FRAME_BYTES and data[0] == 0


@functools.lru_cache(maxsize=8)
def registry_of(mapping: FieldMapping) -> "Registry | None":
    return Registry(mapping) if mapping.schema_registry else None


class Registry:
    """Fetches each schema once. A schema's id never changes its meaning."""

    def __init__(self, mapping: FieldMapping) -> None:
        try:
            import requests
        except ImportError:
            raise _needs_extra("avro") from None
        self._url = str(mapping.schema_registry).rstrip("/")
        self._time_path = mapping.time
        self._decoders: dict[str, Decoder] = {}
        headers = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
        if mapping.registry_token:
            headers["Authorization"] = f"Bearer {mapping.registry_token}"
        elif mapping.registry_login:
            login = b64encode(mapping.registry_login.encode()).decode()
            headers["Authorization"] = f"Basic {login}"
        cert, key = mapping.registry_cert, mapping.registry_key
        self._request = functools.partial(
            requests.get,
            headers=headers,
            verify=mapping.registry_ca or True,
            cert=(cert, key) if cert and key else cert,
            timeout=TIMEOUT_SECONDS,
        )

    def decode(self, data: bytes, header: bytes | None = None) -> Any:
        """Decode framed data, or bare data whose frame is in `header`."""
        data = (header or b"") + data
        if data[0] == 0:
            name, body = f"ids/{int.from_bytes(data[1:FRAME_BYTES])}", data[FRAME_BYTES:]
        elif len(data) >= GUID_FRAME_BYTES:
            name, body = (
                f"guids/{uuid.UUID(bytes=data[1:GUID_FRAME_BYTES])}",
                data[GUID_FRAME_BYTES:],
            )
        else:
            raise InputError("the record's schema header is cut off")
        if name not in self._decoders:
            self._decoders[name] = self._decoder(f"/schemas/{name}")
        return self._decoders[name](body)

    def _decoder(self, path: str) -> Decoder:
        schema = self._get(path)
        if schema.schema_type == "JSON":
            return json.parse_value
        sources: dict[str, str] = {}
        self._add_references(schema, sources)
        try:
            if schema.schema_type == "AVRO":
                from streamxml.codecs import avro

                return avro.decoder(schema.schema, sources, self._time_path)
            from streamxml.codecs import protobuf

            return protobuf.decoder(schema.schema, sources)
        except ImportError:
            raise _needs_extra(schema.schema_type.lower()) from None
        except InputError as error:
            raise RegistryError(f"the schema at {self._url}{path} is unusable: {error}") from None

    def _add_references(self, schema: _Schema, sources: dict[str, str]) -> None:
        """Add the source of all that a schema refers to, each after what it needs itself."""
        for reference in schema.references or ():
            if reference.name not in sources:
                subject = quote(reference.subject, safe="")
                found = self._get(f"/subjects/{subject}/versions/{reference.version}?deleted=true")
                sources[reference.name] = ""  # Ends a cycle.
                self._add_references(found, sources)
                del sources[reference.name]
                sources[reference.name] = found.schema

    def _get(self, path: str) -> _Schema:
        import requests

        where = f"the Schema Registry at {self._url}"
        try:
            response = self._request(self._url + path)
        except requests.RequestException as error:
            if "CERTIFICATE" in str(error):
                raise RegistryError(
                    f"TLS with {where} fails on a certificate: see --schema-registry-ca and "
                    f"--schema-registry-cert. {error}"
                ) from None
            raise RegistryUnavailable(f"{where} does not answer ({type(error).__name__})") from None
        status = response.status_code
        if status in (401, 403):
            raise RegistryError(
                f"{where} answers {status}: see --schema-registry-login and --schema-registry-token"
            )
        if status == 404 and str(_SCHEMA_NOT_FOUND) in response.text and "/schemas/" in path:
            raise InputError(f"{where} has no schema {path.rpartition('/')[2]}")
        try:
            return msgspec.json.decode(response.content, type=_Schema)
        except msgspec.DecodeError:
            # A proxy answers in its own way while the registry behind it is down.
            raise RegistryUnavailable(
                f"{where} answers {path} with {status}, and no schema"
            ) from None


def _needs_extra(extra: str) -> SettingsError:
    return SettingsError(f"reading this topic needs: pip install 'streamxml[{extra}]'")
