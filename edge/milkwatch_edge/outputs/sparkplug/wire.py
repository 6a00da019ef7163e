"""Sparkplug B payloads, as far as this node writes and reads them. Numbers are from chapter 6 of Sparkplug 3.0."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from milkwatch_edge.model.verdict import Quality

REBIRTH = "Node Control/Rebirth"
# Sparkplug allows BAD, GOOD and STALE only. STALE is the one that keeps a value without vouching for it.
QUALITY_CODES: dict[Quality, int] = {"bad": 0, "good": 192, "uncertain": 500}


class Type(IntEnum):
    INT32 = 3
    INT64 = 4
    DOUBLE = 10
    BOOLEAN = 11
    STRING = 12


VALUE_FIELDS = {
    Type.INT64: "long_value",
    Type.DOUBLE: "double_value",
    Type.BOOLEAN: "boolean_value",
    Type.STRING: "string_value",
}
# Each field's number and type: a scalar, a message, or a list of either.
MESSAGES: dict[str, dict[str, tuple[int, str]]] = {
    "Payload": {"timestamp": (1, "uint64"), "metrics": (2, "Metric[]"), "seq": (3, "uint64")},
    "Metric": {
        "name": (1, "string"),
        "timestamp": (3, "uint64"),
        "datatype": (4, "uint32"),
        "is_historical": (5, "bool"),
        "is_null": (7, "bool"),
        "properties": (9, "Properties"),
        "long_value": (11, "uint64"),
        "double_value": (13, "double"),
        "boolean_value": (14, "bool"),
        "string_value": (15, "string"),
    },
    "Properties": {"keys": (1, "string[]"), "values": (2, "Property[]")},
    "Property": {"type": (1, "uint32"), "int_value": (3, "uint32"), "string_value": (8, "string")},
}


class Metric(NamedTuple):
    """A Sparkplug metric. `time` is milliseconds since 1970. `quality` and `unit` become properties."""

    name: str
    type: Type
    value: float | str | None
    time: int
    quality: Quality | None = None
    unit: str | None = None
    historical: bool = False


def _payload_class() -> Any:
    """The protobuf class of a payload. It is proto2, so that a zero is sent rather than left out."""
    file = descriptor_pb2.FileDescriptorProto(name="sparkplug", syntax="proto2")
    for message, fields in MESSAGES.items():
        described = file.message_type.add(name=message)
        for name, (number, written) in fields.items():
            field = described.field.add(name=name, number=number)
            kind = written.removesuffix("[]")
            field.label = field.LABEL_OPTIONAL if kind == written else field.LABEL_REPEATED
            if kind in MESSAGES:
                field.type = field.TYPE_MESSAGE
                field.type_name = f".{kind}"
            else:
                field.type = field.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))


Payload = _payload_class()


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def encode(metrics: Iterable[Metric], time: int, seq: int | None) -> bytes:
    payload = Payload(timestamp=time, seq=seq)
    for metric in metrics:
        added = payload.metrics.add(name=metric.name, timestamp=metric.time, datatype=metric.type)
        if metric.value is None:
            added.is_null = True
        else:
            setattr(added, VALUE_FIELDS[metric.type], metric.value)
        if metric.historical:
            added.is_historical = True
        if metric.quality:
            added.properties.keys.append("Quality")
            added.properties.values.add(type=Type.INT32, int_value=QUALITY_CODES[metric.quality])
        if metric.unit:
            added.properties.keys.append("engUnit")
            added.properties.values.add(type=Type.STRING, string_value=metric.unit)
    return bytes(payload.SerializeToString())


def asks_rebirth(command: bytes) -> bool:
    try:
        metrics = Payload.FromString(command).metrics
        return any(each.name == REBIRTH and each.boolean_value for each in metrics)
    except DecodeError, UnicodeDecodeError:
        return False
