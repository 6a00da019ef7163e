"""How the daemon and the broker prove themselves to each other."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from milkwatch_edge.config import MqttConfig
from milkwatch_edge.errors import InputError


@dataclass(frozen=True)
class Credentials:
    """The password, and the TLS settings with any client certificate."""

    password: str | None = field(repr=False)
    tls: ssl.SSLContext | None


def load_credentials(config: MqttConfig) -> Credentials:
    return Credentials(_password(config), _tls(config) if config.url.tls else None)


def _password(config: MqttConfig) -> str | None:
    if config.password_env:
        if not (password := os.environ.get(config.password_env)):
            raise InputError("mqtt.password_env: the environment variable that it names is not set")
        return password
    if config.password_credential:
        if not (folder := os.environ.get("CREDENTIALS_DIRECTORY")):
            raise InputError(
                "mqtt.password_credential: there are no credentials; add LoadCredential= to the unit, "
                "or by hand, set CREDENTIALS_DIRECTORY"
            )
        return _read_password(Path(folder, config.password_credential), "password_credential")
    return _read_password(config.password_file, "password_file") if config.password_file else None


def _read_password(path: Path, key: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig").rstrip("\n")
    except OSError as error:
        raise InputError(f"mqtt.{key}: cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"mqtt.{key}: {path} is not UTF-8 text; save it as UTF-8") from None


def _tls(config: MqttConfig) -> ssl.SSLContext:
    """Always verifies the broker's certificate and its name."""
    try:
        context = ssl.create_default_context(cafile=config.ca_file)
    except OSError as error:
        raise InputError(f"mqtt.ca_file: cannot use {config.ca_file} as PEM certificates: {error}") from None
    if config.ca_file:  # a plant's own authority, made as mosquitto-tls(7) says, lacks extensions of RFC 5280
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if config.cert_file:
        for key, path in (("cert_file", config.cert_file), ("key_file", config.key_file)):
            if path and not os.access(path, os.R_OK):  # OpenSSL does not say which
                raise InputError(f"mqtt.{key}: cannot read {path}; is it there, and may this user read it?")
        try:
            context.load_cert_chain(config.cert_file, config.key_file, password="")  # never prompts
        except OSError as error:
            raise InputError(
                f"mqtt.cert_file, mqtt.key_file: cannot use {config.cert_file}: {error}; "
                "they must be a PEM certificate and its unencrypted key"
            ) from None
    return context
