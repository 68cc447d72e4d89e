"""The OpenAPI description: openapi.json, with the answers' schemas taken from their own types."""

from importlib.metadata import version
from importlib.resources import files
from typing import Any

import msgspec

from streamxml.engine.report import TenantReport
from streamxml.events.predictions import Prediction


def describe() -> dict[str, Any]:
    description = msgspec.json.decode(files(__package__).joinpath("openapi.json").read_bytes())
    _, schemas = msgspec.json.schema_components(
        [Prediction, TenantReport], ref_template="#/components/schemas/{name}"
    )
    description["components"]["schemas"] |= schemas
    description["info"]["version"] = version("streamxml")
    return description
