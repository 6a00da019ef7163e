"""From a message's bytes to a reading. Whatever the bytes are, there is a reading."""

import codecs
import struct
import zlib
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pydantic_core
import simdjson

from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import AxisError
from milkwatch_edge.formats.times import parse_stamp
from milkwatch_edge.model.verdict import Verdict, bad
from milkwatch_edge.readings.plant import Instrument, Product

OBJECTS = (dict, simdjson.Object)
LARGEST_PAYLOAD = 4 << 20
PADDING = b"\0 \t\r\n"  # some embedded clients send a C string with its terminator, or a whole buffer
LONGEST_ID = 256  # an id is echoed, and a result that the broker finds too large can never be delivered


class Reading(NamedTuple):
    """`spectrum` is on the model's axis, or else it is the verdict that says why there is none.

    `doubts` holds a reason and its detail for each label that could not be read. They cost no spectrum.
    """

    spectrum: Floats | Verdict
    id: str | None = None
    time: float | None = None
    seq: int | None = None
    doubts: tuple[tuple[str, str], ...] = ()
    product_name: str | None = None
    product: Product | None = None
    names_product: bool = False  # whether the product is the spectrum's own, and not the line's

    @property
    def checksum(self) -> int | None:
        spectrum = self.spectrum
        return None if isinstance(spectrum, Verdict) else zlib.crc32(spectrum.tobytes())


class _Refusal(Exception):
    def __init__(self, reason: str, detail: str) -> None:
        self.verdict = bad(reason, detail)


def decode(instrument: Instrument, product: str | None, topic: str, payload: bytes, now: float) -> Reading:
    """`product` is the line's, which the spectrum's own overrides."""
    try:
        if len(payload) > LARGEST_PAYLOAD:
            raise _Refusal("too_large", f"the payload has {len(payload)} bytes; the limit is 4 MiB")
        if topic == instrument.topics.spectrum_f32:
            spectrum = _aligned(instrument.product(product), _float32(payload), None)
            return Reading(spectrum, product_name=product, product=instrument.product(product))
        return _from_json(instrument, product, payload, now)
    except _Refusal as refusal:
        return Reading(refusal.verdict, product_name=product, product=instrument.product(product))


def _float32(payload: bytes) -> Floats:
    if len(payload) % 4 or not payload:
        raise _Refusal("malformed", f"{len(payload)} bytes are not a series of float32 values")
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return np.frombuffer(payload, "<f4").astype(np.float64)


def _from_json(instrument: Instrument, name: str | None, payload: bytes, now: float) -> Reading:
    fields, document = instrument.config.fields, _parse(payload.rstrip(PADDING))
    if isinstance(document, list | simdjson.Array):
        document = {fields.values: document}
    try:
        own = text_id(_field(document, fields.product))
        name = own or name
    except ValueError:
        name = own = None
    product = instrument.product(name)
    spectrum: Floats | Verdict
    try:
        values, axis = _numbers(_field(document, fields.values), fields.values), _field(document, fields.axis)
        spectrum = _aligned(product, values, None if axis is None else _numbers(axis, fields.axis))
    except _Refusal as refusal:
        spectrum = refusal.verdict

    label, time, doubts = None, None, []
    try:
        label = text_id(_field(document, fields.id))
    except ValueError as error:
        doubts.append(("id", str(error)))
    if (stamp := _field(document, fields.time)) is not None:
        try:
            time = parse_stamp(stamp, instrument.config.timezone, now)
        except ValueError as error:
            doubts.append(("time", str(error)))
    seq = _field(document, fields.seq)
    return Reading(
        spectrum,
        label,
        time,
        seq if type(seq) is int and 0 <= seq < 1 << 63 else None,
        (*doubts,),
        name,
        product,
        bool(own),
    )


def _parse(payload: bytes) -> object:
    """A payload's only array is left unread, for `_numbers`. One of several might be nested, which it cannot tell."""
    with suppress(ValueError, RuntimeError):
        parser = simdjson.Parser()
        lone = payload.find(b"[") == payload.rfind(b"[")
        return parser.parse(payload) if lone else parser.parse(payload, recursive=True)
    try:  # slower, but it reads NaN and Infinity, so such a reading keeps its id and gets its true reason
        return pydantic_core.from_json(payload.removeprefix(codecs.BOM_UTF8), cache_strings=False)
    except ValueError as error:
        raise _Refusal("malformed", f"the payload is not JSON: {error}") from None


def _field(document: object, path: str) -> object:
    """The value at a key, or at a dotted path of keys; None where there is none."""
    if not isinstance(document, OBJECTS):
        return None
    keys = list(document)  # simdjson's own test throws a C++ exception for each key that is absent
    key, dot, rest = (path, "", "") if path in keys else path.partition(".")
    if not (count := keys.count(key)):
        return None
    value = document[key] if count == 1 else dict(document.items())[key]  # the last, as with any parser
    return _field(value, rest) if dot else value


def _numbers(items: object, name: str) -> Floats:
    """A JSON array as floats. NumPy's own conversion would take "1.5" and true for numbers."""
    if isinstance(items, simdjson.Array):
        with suppress(TypeError):
            return np.frombuffer(items.as_buffer(of_type="d"))
        items = items.as_list()
    if not isinstance(items, list):
        raise _Refusal("malformed", f"the payload has no array of numbers at `{name}`")
    try:
        numbers = np.frombuffer(struct.Struct(f"{len(items)}d").pack(*items))
    except struct.error:
        if None in items:  # how JavaScript and many others write NaN
            raise _Refusal("non_finite", f"`{name}` holds null") from None
    else:
        maybe_boolean = numbers == np.sign(numbers)
        if not np.count_nonzero(maybe_boolean) or bool not in set(map(type, items)):
            return numbers
    raise _Refusal("malformed", f"`{name}` holds something other than numbers")


def _aligned(product: Product | None, values: Floats, axis: Floats | None) -> Floats:
    if not product:
        raise _Refusal(
            "product", "neither the spectrum nor the line's state names a product that the config has"
        )
    try:
        spectrum = product.align(values, axis)
    except AxisError as error:
        raise _Refusal("axis", str(error)) from None
    # The model refuses what it sees itself, but alignment may have left the faulty channel out.
    if spectrum is not values and not np.isfinite(values).all():
        raise _Refusal("non_finite", "the spectrum holds NaN or infinity")
    return spectrum


def text_id(value: object) -> str | None:
    if value is None:
        return None
    exact = type(value) in (str, int) or (isinstance(value, float) and abs(value) < 1 << 53)
    if not exact or len(text := str(value)) > LONGEST_ID:
        raise ValueError(f"the id is neither text of at most {LONGEST_ID} characters nor an exact number")
    return text
