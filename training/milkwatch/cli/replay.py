"""`milkwatch replay`: a table's spectra sent to a broker, to try out a daemon and what listens to it."""

import argparse
import re
import sys

from pydantic import BaseModel, ValidationError

from milkwatch.cli import arguments
from milkwatch.cli.instrument import BrokerError, NoBrokerError, connected, messages
from milkwatch.columns import text, times
from milkwatch_edge.config import Level, MqttConfig, Topic, Topics
from milkwatch_edge.errors import InputError, problems
from milkwatch_edge.mqtt.credentials import Credentials, load_credentials

RATE = 100.0
# Each is a key of the daemon's [mqtt] table too, and means the same there.
CONNECTION = {
    "protocol": ("VERSION", "of MQTT: 5 (the default) or 3.1.1"),
    "username": ("NAME", "to log in with"),
    "password_file": ("FILE", "holds the password"),
    "password_env": ("VARIABLE", "holds the password"),
    "ca_file": ("FILE", "the certificates to trust, in place of the system's"),
    "cert_file": ("FILE", "a client certificate"),
    "key_file": ("FILE", "its key"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    arguments.add_spectra(parser)
    arguments.add_input_recipe(parser)
    add("--broker", required=True, metavar="URL", help="mqtt://HOST:PORT, or mqtts://HOST:PORT for TLS")
    add("--instrument", required=True, metavar="NAME", help="its name in the daemon's config")
    add("--rate", type=arguments.rate, metavar="PER_SECOND", help=f"default: {RATE:g}", default=RATE)
    add("--topic", default=Topics().spectrum, help="default: %(default)s")
    add("--keep-time", action="store_true", help="send the table's `time` in place of the present time")
    group = parser.add_argument_group("connection")
    for key, (metavar, summary) in CONNECTION.items():
        group.add_argument(_option(key), metavar=metavar, help=summary)


def run(args: argparse.Namespace) -> int:
    config, credentials, topic = _settings(args)
    spectra = arguments.spectra_of(args, arguments.input_recipe(args))
    if args.keep_time:  # a missing column or a faulty cell is found before anything is sent
        text(spectra, "time")
        times(spectra)
    client = None
    try:
        with connected(config, credentials) as client:
            print(f"Sending {len(spectra)} spectra to {topic}, {args.rate:g} a second.", file=sys.stderr)
            for message in messages(spectra, rate=args.rate, sleep=client.sleep, keep_time=args.keep_time):
                client.publish(topic, message)
    except NoBrokerError as error:
        raise InputError(f"{error} Start one, or correct the host and port in --broker") from None
    except BrokerError as error:
        if client is None:
            raise InputError(f"{error}; check --broker, --protocol and the credentials") from None
        raise InputError(
            f"{error}; it acknowledged {client.acknowledged} of {len(spectra)} spectra, "
            f"so check its log and send again from {spectra.places[client.acknowledged]}"
        ) from None
    print(f"The broker acknowledged all {client.acknowledged}.", file=sys.stderr)
    return 0


class Destination(BaseModel):
    """Where the spectra go, checked by the daemon's own rules."""

    instrument: Level
    topic: Topic


def _settings(args: argparse.Namespace) -> tuple[MqttConfig, Credentials, str]:
    """The connection and the topic. A complaint names options where the daemon's would name keys."""
    given = {key: value for key in CONNECTION if (value := getattr(args, key)) is not None}
    try:
        destination = Destination(
            instrument=args.instrument, topic=args.topic.replace("{name}", args.instrument)
        )
        config = MqttConfig.model_validate({"url": args.broker, **given})
        return config, load_credentials(config), destination.topic
    except ValidationError as error:
        complaint = problems(error, names={key: _option(key) for key in Destination.model_fields})[0]
    except InputError as error:
        complaint = str(error)
    keys = "|".join(["url", *CONNECTION])
    raise InputError(re.sub(rf"(?<!\S)(?:mqtt\.)?({keys})\b", lambda key: _option(key[1]), complaint))


def _option(key: str) -> str:
    return "--broker" if key == "url" else f"--{key.replace('_', '-')}"
