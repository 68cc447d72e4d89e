"""A plain HTTP client."""

import json
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import jsonschema

from streamxml.service.http.openapi import describe


def call(server, path, body=None, **headers):
    """Return the status and the content. A POST's answer is checked against its description."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    try:
        response = urlopen(Request(server.url + path, data, headers), timeout=120)
    except HTTPError as error:
        response = error
    with response:
        is_json = response.headers.get_content_type() == "application/json"
        content = json.load(response) if is_json else response.read().decode()
    description = describe()
    operation = description["paths"].get(path.partition("?")[0], {}).get("post")
    if operation and data is not None:
        described = operation["responses"][str(response.status)]
        if "$ref" in described:
            described = description["components"]["responses"]["Refusal"]
        schema = described["content"]["application/json"]
        validator = jsonschema.Draft202012Validator(description | schema["schema"])
        validator.validate(content)
    return response.status, content


def best(answer):
    return answer["predictions"][0]["label"]
