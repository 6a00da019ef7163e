"""The daemon's config file: its keys, their defaults, and messages that name the one at fault."""

import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from milkwatch_edge.errors import InputError, problems

MQTT_PORTS = {"mqtt": 1883, "mqtts": 8883}
LATE_SECONDS = 60.0
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Address(NamedTuple):
    host: str
    port: int
    tls: bool = False

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _address(url: str, advice: str) -> Address:
    """A URL's host and port. The error is `advice`, and never quotes `url`, which may hold a password."""
    try:
        parts = urlsplit(url.strip())
        port = MQTT_PORTS[parts.scheme] if parts.port is None else parts.port
        (parts.hostname or "").encode("idna")
    except KeyError, ValueError:
        raise ValueError(advice) from None
    if not parts.hostname or "@" in parts.netloc or parts.path.strip("/") or parts.query or parts.fragment:
        raise ValueError(advice)
    return Address(parts.hostname, port, parts.scheme == "mqtts")


def broker_address(url: object) -> Address:
    advice = 'write "mqtt://HOST:PORT", or "mqtts://HOST:PORT" for TLS, with no user or password in it'
    address = _address(str(url), advice)
    if not address.port or str(url).strip().partition(":")[0].lower() not in MQTT_PORTS:
        raise ValueError(advice)
    return address


def _listen_address(text: object) -> Address:
    return _address(f"//{str(text).strip()}", 'write "HOST:PORT", such as "127.0.0.1:9464"')


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    if CONTROL.search(str(path)):
        raise ValueError("the path holds a control character; write backslashes inside 'single quotes'")
    return Path(info.context or "", path)


def _topic(text: str) -> str:
    if CONTROL.search(text) or text != text.strip():
        raise ValueError("a topic cannot hold control characters, or start or end with a space")
    if "+" in text or "#" in text or text.startswith(("$share/", "$queue/")):
        raise ValueError("name one topic, with no wildcard or shared subscription; split work by instrument")
    return text


def _level(text: str) -> str:
    if "/" in text or "+" in text or "#" in text:
        raise ValueError("this name becomes one level of a topic, so it cannot hold /, + or #")
    return _topic(text)


class Table(BaseModel):
    """A table of the config file. docs/config.md describes every key."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class EvenAxis(Table):
    first: float
    last: float
    points: int = Field(ge=2, le=1_000_000)


def _spelled_out(axis: object) -> object:
    if isinstance(axis, dict):
        even = EvenAxis.model_validate(axis)
        return np.linspace(even.first, even.last, even.points).tolist()
    return axis


File = Annotated[Path, AfterValidator(_beside_config)]
Positive = Annotated[float, Field(gt=0)]
Text = Annotated[str, Field(min_length=1, max_length=500)]
Topic = Annotated[Text, AfterValidator(_topic)]
Level = Annotated[str, Field(min_length=1, max_length=100), AfterValidator(_level)]


class MqttConfig(Table):
    url: Annotated[Address, PlainValidator(broker_address)]
    protocol: Annotated[Literal["5", "3.1.1"], BeforeValidator(lambda v: str(v).removesuffix(".0"))] = "5"
    client_id: Text | None = None
    keepalive_seconds: int = Field(15, ge=2, le=65535)
    username: Text | None = None
    password_file: File | None = None
    password_env: Text | None = None
    password_credential: Text | None = None
    ca_file: File | None = None
    cert_file: File | None = None
    key_file: File | None = None

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        passwords = sorted(key for key in self.model_fields_set if key.startswith("password_"))
        if len(passwords) > 1:
            raise ValueError(f"keep only one of {' and '.join(passwords)}")
        if passwords and not self.username:
            raise ValueError(f"{passwords[0]} needs a username too")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs a cert_file too")
        if (self.ca_file or self.cert_file) and not self.url.tls:
            raise ValueError("ca_file and cert_file are for TLS, so url must start with mqtts://")
        return self


class MetricsConfig(Table):
    listen: Annotated[Address, PlainValidator(_listen_address)] = Address("127.0.0.1", 9464)


class Topics(Table):
    """An instrument's MQTT topics, in which `{name}` stands for its name."""

    spectrum: Topic = "milkwatch/{name}/spectrum"
    spectrum_f32: Topic = "milkwatch/{name}/spectrum/f32"
    reference: Topic = "milkwatch/{name}/reference"
    state: Topic = "milkwatch/{name}/state"
    result: Topic = "milkwatch/{name}/result"
    current: Topic = "milkwatch/{name}/current"

    def inputs(self) -> tuple[str, ...]:
        return self.state, self.spectrum, self.spectrum_f32, self.reference

    def of(self, name: str) -> Self:
        return self.model_copy(update={key: topic.replace("{name}", name) for key, topic in self})


class Fields(Table):
    """Where a JSON payload keeps each part. Dots lead into nested objects."""

    values: Text = "values"
    id: Text = "id"
    time: Text = "time"
    seq: Text = "seq"
    axis: Text = "axis"
    product: Text = "product"


class Adjustment(Table):
    """A fixed line from the model's value to the published one."""

    slope: float = Field(default=1.0, gt=0, le=100)
    bias: float = Field(default=0.0, gt=-1e30, lt=1e30)

    def __call__(self, raw: float) -> float:
        return self.slope * raw + self.bias


def _ordered(limits: tuple[float, float]) -> tuple[float, float]:
    if limits[0] >= limits[1]:
        raise ValueError("write the lower limit first, as [3.4, 3.7]")
    return limits


class ProductConfig(Table):
    """How one product is measured. `max_correction`, `adjust` and `specification` are by target."""

    model: File | None = None
    shadow: File | None = None
    max_correction: dict[str, Positive] = {}
    adjust: dict[str, Adjustment] = {}
    specification: dict[str, Annotated[tuple[float, float], AfterValidator(_ordered)]] = {}


class AlarmRule(Table):
    """When an alarm is raised: by `raise_at` of the last `readings`, until only `clear_at` are left."""

    readings: int = Field(default=10, ge=1, le=60)
    raise_at: int = 5
    clear_at: int = 1

    @model_validator(mode="after")
    def _has_hysteresis(self) -> Self:
        if not 0 <= self.clear_at < self.raise_at <= self.readings:
            raise ValueError("it needs 0 <= clear_at < raise_at <= readings")
        return self


class InstrumentConfig(ProductConfig):
    name: Level
    products: dict[Level, ProductConfig] = {}
    alarms: AlarmRule = AlarmRule()
    silent_seconds: Positive | None = None
    smoothing_seconds: float = Field(default=30, ge=0)
    settle_seconds: float = Field(default=30, ge=0)
    max_cleaning_seconds: Positive = 3 * 3600
    max_idle_seconds: Positive = 24 * 3600
    reference_window_seconds: Positive = 30
    topics: Topics = Topics()
    fields: Fields = Fields()
    axis: Annotated[tuple[float, ...] | None, BeforeValidator(_spelled_out)] = None
    timezone: ZoneInfo | None = None

    @model_validator(mode="after")
    def _has_models(self) -> Self:
        for name, product in self.by_product().items():
            if not product.model:
                where = f", here or under products.{name}" if name else ""
                raise ValueError(f"`model` is required{where}")
        return self

    @property
    def late_seconds(self) -> float:
        """How old a reading's own time may be for it to count as the present."""
        return self.silent_seconds or LATE_SECONDS

    def by_product(self) -> dict[str | None, ProductConfig]:
        """Each product's settings. It takes any key that it does not set from its instrument."""
        inherited = {key: getattr(self, key) for key in ProductConfig.model_fields}
        return {
            name: product.model_copy(
                update={k: v for k, v in inherited.items() if k not in product.model_fields_set}
            )
            for name, product in self.products.items()
        } or {None: self}


class HistoryConfig(Table):
    max_megabytes: float = Field(default=500, ge=1)
    max_days: Positive = 30
    max_days_with_lab: Positive = 730


class SparkplugConfig(Table):
    group: Level
    node: Level | None = None
    primary_host: Level | None = None


class Config(Table):
    state_dir: File
    node: Level | None = None
    mqtt: MqttConfig
    metrics: MetricsConfig = MetricsConfig()
    history: HistoryConfig = HistoryConfig()
    sparkplug: SparkplugConfig | None = None
    instruments: tuple[InstrumentConfig, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _keeps_instruments_apart(self) -> Self:
        name, count = Counter(each.name for each in self.instruments).most_common(1)[0]
        if count > 1:
            raise ValueError(f"instruments: {count} have the name {name!r}; give each its own")
        topics = [each.topics.of(each.name) for each in self.instruments]
        uses = Counter(
            t for each in topics for t in (each.spectrum, each.spectrum_f32, each.reference, each.current)
        )
        # Instruments may share a result topic, and a state topic.
        uses.update([*{each.result for each in topics}, *{each.state for each in topics}])
        for topic, count in uses.items():
            if count > 1 or re.fullmatch("milkwatch/edge/[^/]+/status", topic):
                raise ValueError(f"instruments: the topic {topic!r} has two uses; change it under `topics`")
        return self


def load_config(path: Path) -> Config:
    """Read and check a config file. Raises InputError, with a line for each key at fault."""
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return Config.model_validate(content, context=path.absolute().parent)
    except OSError as error:
        raise InputError(f"{path}: cannot read the config: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: the config is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: the config is not valid TOML: {error}") from None
    except ValidationError as error:
        raise InputError("\n".join(f"{path}: {problem}" for problem in problems(error))) from None
