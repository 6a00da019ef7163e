"""A spectrum's payload, as JSON or float32, decoded into an event. Whatever the bytes are, there is an event."""

import struct
from contextlib import suppress

import numpy as np
import simdjson

from milkwatch_edge.arrays import Floats
from milkwatch_edge.config import InstrumentConfig
from milkwatch_edge.formats.times import parse_reading_time
from milkwatch_edge.model.verdict import Verdict, bad
from milkwatch_edge.readings.events import Arrival, Doubt, Spectrum

JSON_OBJECTS = (dict, simdjson.Object)
LARGEST_PAYLOAD = 4 << 20
PADDING = b"\0 \t\r\n"  # some embedded clients send a C string with its terminator, or a whole buffer
LONGEST_ID = 256  # an id is echoed, and a result that the broker finds too large can never be delivered


def decode_float32(payload: bytes, config: InstrumentConfig, arrival: Arrival) -> Spectrum:
    """A payload of little-endian float32 values, and nothing else."""
    values: Floats | Verdict
    if len(payload) > LARGEST_PAYLOAD:
        values = _too_large(payload)
    elif len(payload) % 4 or not payload:
        values = bad("malformed", f"{len(payload)} bytes are not a series of float32 values")
    else:
        with np.errstate(invalid="ignore"):  # a signalling NaN
            values = np.frombuffer(payload, "<f4").astype(np.float64)
    return Spectrum(config.name, arrival, values)


def decode_json(payload: bytes, config: InstrumentConfig, arrival: Arrival) -> Spectrum:
    """An object with the instrument's `fields`, or a bare array. A label that cannot be used costs no spectrum."""
    if len(payload) > LARGEST_PAYLOAD:
        return Spectrum(config.name, arrival, _too_large(payload))
    try:
        # A payload's only array is left unread, for `_numbers`. One of several might be nested, which that cannot tell.
        one_array = payload.find(b"[") == payload.rfind(b"[")
        parse = simdjson.Parser().parse
        content = payload.rstrip(PADDING)
        document: object = parse(content) if one_array else parse(content, recursive=True)
    except (ValueError, RuntimeError) as error:
        return Spectrum(config.name, arrival, bad("malformed", f"the payload is not JSON: {error}"))
    fields = config.fields
    if isinstance(document, list | simdjson.Array):
        document = {fields.values: document}

    axis = label = time = None
    values = _numbers(_field(document, fields.values), fields.values)
    if not isinstance(values, Verdict) and (positions := _field(document, fields.axis)) is not None:
        if isinstance(numbers := _numbers(positions, fields.axis), Verdict):
            values = numbers
        else:
            axis = numbers
    try:
        product = as_id(_field(document, fields.product, any_case=True)) or None
    except ValueError:
        product = ""
    doubts = []
    try:
        label = as_id(_field(document, fields.id))
    except ValueError as error:
        doubts.append(Doubt("id", str(error)))
    try:
        if (stamp := _field(document, fields.time)) is not None:
            time = parse_reading_time(stamp, config.timezone, arrival.time)
    except ValueError as error:
        doubts.append(Doubt("time", str(error)))
    seq = _field(document, fields.seq)
    return Spectrum(
        config.name,
        arrival,
        values,
        axis=axis,
        id=label,
        time=time,
        seq=seq if type(seq) is int and 0 <= seq < 1 << 63 else None,
        product=product,
        doubts=tuple(doubts),
    )


def as_id(value: object) -> str | None:
    """A JSON value as the text of an id. Raises ValueError if it is no text, or a number that has lost digits."""
    if value is None:
        return None
    exact = type(value) in (str, int) or (isinstance(value, float) and abs(value) < 1 << 53)
    if not exact or len(text := str(value)) > LONGEST_ID:
        raise ValueError(f"the id is neither text of at most {LONGEST_ID} characters nor an exact number")
    return text


def _too_large(payload: bytes) -> Verdict:
    return bad("too_large", f"the payload has {len(payload)} bytes; the limit is 4 MiB")


def _field(document: object, path: str, *, any_case: bool = False) -> object:
    """The value at a key, or at a dotted path of keys; None where there is none."""
    if not isinstance(document, JSON_OBJECTS):
        return None
    keys = list(document)  # simdjson's own test throws a C++ exception for each key that is absent
    key, dot, rest = (path, "", "") if path in keys else path.partition(".")
    if any_case and key not in keys:
        key = next((each for each in keys if each.casefold() == key.casefold()), key)
    if not (count := keys.count(key)):
        return None
    value = document[key] if count == 1 else dict(document.items())[key]  # the last, as with any parser
    return _field(value, rest, any_case=any_case) if dot else value


def _numbers(items: object, name: str) -> Floats | Verdict:
    """A JSON array as floats, or the verdict that says why not. NumPy would take "1.5" and true for numbers."""
    if isinstance(items, simdjson.Array):
        with suppress(TypeError):
            return np.frombuffer(items.as_buffer(of_type="d"))
        items = items.as_list()
    if not isinstance(items, list):
        return bad("malformed", f"the payload has no array of numbers at `{name}`")
    try:
        numbers = np.frombuffer(struct.Struct(f"{len(items)}d").pack(*items))
    except struct.error:
        if None in items:  # how JavaScript and many others write NaN
            return bad("non_finite", f"`{name}` holds null")
    else:
        maybe_boolean = numbers == np.sign(numbers)
        if not np.count_nonzero(maybe_boolean) or bool not in set(map(type, items)):
            return numbers
    return bad("malformed", f"`{name}` holds something other than numbers")
