"""Certificates for TLS on loopback, made by the openssl command."""

import subprocess
from pathlib import Path

NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"


def self_signed(folder: Path, name: str, subject: str = "IP:127.0.0.1") -> Path:
    """Writes NAME.key and NAME.pem, which is its own authority."""
    _openssl(
        folder,
        f"req -x509 {NEW_KEY} -subj /CN={name} -addext subjectAltName={subject} "
        f"-addext keyUsage=digitalSignature,keyCertSign -keyout {name}.key -out {name}.pem",
    )
    return folder / f"{name}.pem"


def issue(authority: Path, name: str, days: int) -> None:
    """Writes NAME.key and NAME.pem for 127.0.0.1, beside the authority. One of 0 days has expired at once."""
    (authority.parent / "extensions").write_text(
        "subjectAltName=IP:127.0.0.1\nauthorityKeyIdentifier=keyid\n"
    )
    _openssl(authority.parent, f"req {NEW_KEY} -subj /CN={name} -keyout {name}.key -out {name}.csr")
    _openssl(
        authority.parent,
        f"x509 -req -in {name}.csr -CA {authority.name} -CAkey {authority.stem}.key -CAcreateserial "
        f"-days {days} -extfile extensions -out {name}.pem",
    )


def home_made(folder: Path, authority: str, name: str, host: str) -> None:
    """Writes both .key and .pem files as mosquitto-tls(7) does: no key usage, and the host as the common name."""
    _openssl(
        folder,
        f"req -x509 {NEW_KEY} -subj /CN={authority} -extensions v3_ca -keyout {authority}.key -out {authority}.pem",
    )
    _openssl(folder, f"req {NEW_KEY} -subj /CN={host} -keyout {name}.key -out {name}.csr")
    _openssl(
        folder,
        f"x509 -req -in {name}.csr -CA {authority}.pem -CAkey {authority}.key -CAcreateserial -out {name}.pem",
    )


def _openssl(folder: Path, options: str) -> None:
    subprocess.run(["openssl", *options.split()], cwd=folder, check=True, capture_output=True)
