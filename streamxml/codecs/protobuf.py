"""The Protobuf codec. Messages are built from the registry's schemas, with no generated code.

A field that the bytes leave out is absent, so an empty list of labels is "not known yet".
"""

import base64
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from datetime import date, time
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError
from google.type import date_pb2

from streamxml.codecs.json import check_nesting
from streamxml.codecs.values import scaled_decimal, shown
from streamxml.errors import InputError
from streamxml.events.limits import MAX_NESTING

ROOT = "streamxml-root.proto"
_UNFIT = (DecodeError, json_format.Error, LookupError, ValueError, TypeError, AttributeError)
# A schema may import these without a reference, as it may Google's own.
_CONFLUENT_FILES = {
    "confluent/type/decimal.proto": """syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    "confluent/meta.proto": """syntax = "proto3"; package confluent;
        import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }""",
}


def decoder(source: str, references: dict[str, str]) -> Callable[[bytes], Any]:
    """Return the decoder of a schema, given the source of each file that it imports."""
    pool = descriptor_pool.DescriptorPool()
    files = {
        file.name: file for file in compile_files(_CONFLUENT_FILES | references | {ROOT: source})
    }
    for file in files.values():
        pool.Add(file)
    classes: dict[tuple[int, ...], Any] = {}

    def message_class(indexes: tuple[int, ...]) -> Any:
        names, messages = [files[ROOT].package], files[ROOT].message_type
        for index in indexes:
            names.append(messages[index].name)
            messages = messages[index].nested_type
        descriptor = pool.FindMessageTypeByName(".".join(filter(None, names)))
        return message_factory.GetMessageClass(descriptor)

    def decode(body: bytes) -> Any:
        try:
            indexes, start = _message_indexes(body)
            if indexes not in classes:
                classes[indexes] = message_class(indexes)
            fields = _to_python(classes[indexes].FromString(body[start:]))
        except _UNFIT as error:
            raise InputError(f"the record does not fit its Protobuf schema: {error}") from None
        if len(body) > 2 * MAX_NESTING:  # Each level takes two bytes at least.
            check_nesting(fields)
        return fields

    return decode


def compile_files(sources: dict[str, str]) -> Iterator[FileDescriptorProto]:
    """Yield the root and all that it imports, each after its own imports."""
    with tempfile.TemporaryDirectory() as name:
        folder, compiled = Path(name).resolve(), FileDescriptorSet()
        for path, source in sources.items():
            file = (folder / "sources" / path).resolve()
            if not file.is_relative_to(folder / "sources"):
                raise InputError(f"it imports {shown(path)}, which is not a relative path")
            if ";" in source or "{" in source:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(source, encoding="utf-8")
            else:  # Confluent's Python serializer registers a descriptor, in base64.
                compiled.file.add().MergeFromString(base64.b64decode(source))
                compiled.file[-1].name = path
        (folder / "in").write_bytes(compiled.SerializeToString())
        command = [sys.executable, "-m", "grpc_tools.protoc", "--include_imports"]
        command += ["-Isources", f"-Igoogle/type={Path(date_pb2.__file__).parent}"]
        command += ["--descriptor_set_in=in", "--descriptor_set_out=out", ROOT]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise InputError(done.stderr.strip())
        yield from FileDescriptorSet.FromString((folder / "out").read_bytes()).file


def _message_indexes(body: bytes) -> tuple[tuple[int, ...], int]:
    """Return the path to the message's type in its file, and where the message starts.

    The path is a count and then each index, as zigzag varints. A count of zero stands for (0,).
    """
    if body[0] == 0:
        return (0,), 1
    numbers, number, shift = [], 0, 0
    for end, byte in enumerate(body[:256], 1):
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(number >> 1)
            number = shift = 0
            if len(numbers) == numbers[0] + 1:
                return tuple(numbers[1:]), end
    raise ValueError("its message indexes are cut off")


def _to_python(message: Any) -> Any:
    """Unlike Protobuf's own JSON form, this keeps 64-bit integers as numbers."""
    name = message.DESCRIPTOR.full_name
    if name == "confluent.type.Decimal" or message.DESCRIPTOR.name == "VariableScaleDecimal":
        return scaled_decimal(message.value, message.scale)
    if name == "google.type.Decimal":
        return float(message.value or 0)
    if name == "google.type.Date" and message.year and message.day:  # Else part of a date.
        return date(message.year, message.month, message.day)
    if name == "google.type.TimeOfDay" and message.hours < 24:
        return time(message.hours, message.minutes, message.seconds, message.nanos // 1000)
    if name.startswith("google.protobuf.") and name != "google.protobuf.Any":
        is_wrapper = list(message.DESCRIPTOR.fields_by_name) == ["value"]
        return message.value if is_wrapper else json_format.MessageToDict(message)
    return {field.name: _field(field, value) for field, value in message.ListFields()}


def _field(field: Any, value: Any) -> Any:
    if not field.is_repeated:
        return _single(field, value)
    if field.message_type and field.message_type.GetOptions().map_entry:
        of_values = field.message_type.fields_by_name["value"]
        return {str(key): _single(of_values, value[key]) for key in sorted(value)}
    if field.message_type or field.enum_type:
        return [_single(field, item) for item in value]
    return list(value)


def _single(field: Any, value: Any) -> Any:
    if field.message_type:
        return _to_python(value)
    if field.enum_type and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return value
