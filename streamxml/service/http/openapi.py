"""The OpenAPI description. The prediction's schema comes from its own type."""

from importlib.metadata import version
from typing import Any

import msgspec

from streamxml.events.predictions import Prediction
from streamxml.service.http.settings import MAX_BATCH, MAX_BODY_BYTES

_SCHEMAS = "#/components/schemas/"


def _labels(description: str) -> dict[str, Any]:
    return {"type": "array", "items": {"type": ["string", "integer"]}, "description": description}


_EVENT = {
    "type": "object",
    "description": "Needs `text` or `features`, or the fields that the stream is mapped from.",
    "properties": {
        "id": {"type": ["string", "integer"]},
        "text": {"type": "string"},
        "features": {"type": "object", "description": "Name to number, or to category."},
        "known": _labels("Labels that the item has: evidence, and left out of the answer."),
        "allow": _labels("The only labels to predict."),
        "deny": _labels("Labels not to predict."),
    },
    "examples": [{"id": "q17", "text": "Why did my sourdough not rise?"}],
}
_ERROR = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
_REFUSALS = {
    "400": "An event cannot be read.",
    "401": "The token is missing or wrong.",
    "403": "The request is from beyond loopback, and the server has no token.",
    "413": f"The body is over {MAX_BODY_BYTES:,} bytes or {MAX_BATCH:,} events.",
    "503": "No model is loaded yet.",
}


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def _one_or_many(name: str) -> dict[str, Any]:
    one = {"$ref": _SCHEMAS + name}
    return _json({"oneOf": [one, {"type": "array", "items": one, "maxItems": MAX_BATCH}]})


def _get(summary: str, responses: dict[str, str]) -> dict[str, Any]:
    described = {code: {"description": text} for code, text in responses.items()}
    return {"get": {"summary": summary, "responses": described}}


def describe() -> dict[str, Any]:
    _, schemas = msgspec.json.schema_components([Prediction], ref_template=_SCHEMAS + "{name}")
    error = _json({"$ref": _SCHEMAS + "Error"})
    predict = {
        "operationId": "predict",
        "summary": "Predict labels for one event or an array of them. The model does not change.",
        "security": [{"bearer": []}, {}],
        "parameters": [
            {
                "name": "explain",
                "in": "query",
                "description": "Name the words and features behind each label.",
                "schema": {"type": "boolean", "default": False},
            }
        ],
        "requestBody": {"required": True, **_one_or_many("Event")},
        "responses": {
            "200": {"description": "A prediction for each event.", **_one_or_many("Prediction")},
            **{code: {"description": text, **error} for code, text in _REFUSALS.items()},
        },
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "streamxml", "version": version("streamxml")},
        "paths": {
            "/v1/predict": {"post": predict},
            "/healthz": _get("Liveness", {"200": "Nothing has stalled.", "503": "What has."}),
            "/readyz": _get("Readiness", {"200": "Records are answered.", "503": "Why not."}),
            "/metrics": _get("Prometheus metrics", {"200": "The text exposition format."}),
        },
        "components": {
            "schemas": {**schemas, "Event": _EVENT, "Error": _ERROR},
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }
