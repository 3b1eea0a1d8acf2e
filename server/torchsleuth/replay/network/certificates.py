"""A throwaway certificate authority, which only one replay's processes ever trust.

The standard library cannot make a certificate, and the editor's bundle can hold no native code.
The keys guard nothing but a connection within this machine.
"""

from __future__ import annotations

import base64
import hashlib
import ipaddress
import secrets
import time

Point = tuple[int, int]

# The curve P-256.
_PRIME = 2**256 - 2**224 + 2**192 + 2**96 - 1
_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
_BASE = (
    0x6B17D1F2E12C4247F8BCE6E563A440F277037D812DEB33A0F4A13945D898C296,
    0x4FE342E2FE1A7F9B8EE7EB4A7C0F9E162BCE33576B315ECECBB6406837BF51F5,
)
_DAY = 86400

# Object identifiers, as they are encoded.
_CURVE = bytes.fromhex("06082a8648ce3d030107")
_ELLIPTIC_KEY = bytes.fromhex("06072a8648ce3d0201")
_ECDSA_WITH_SHA256 = bytes.fromhex("06082a8648ce3d040302")
_SERVER_AUTHENTICATION = bytes.fromhex("06082b06010505070301")
_COMMON_NAME = bytes.fromhex("0603550403")
_KEY_ID, _KEY_USAGE, _ALTERNATIVE_NAME, _CONSTRAINTS = 14, 15, 17, 19
_AUTHORITY_KEY_ID, _EXTENDED_USAGE = 35, 37
_TRUE, _SIGNS_CERTIFICATES = b"\x01\x01\xff", b"\x03\x02\x02\x04"


class Authority:
    def __init__(self) -> None:
        self._secret, self._public = _new_key()
        self._name = f"torchsleuth replay {secrets.token_hex(4)}"
        self._key_id = hashlib.sha256(self._public).digest()[:20]
        self.certificate = self._sign(
            self._name,
            self._public,
            _extension(_CONSTRAINTS, _sequence(_TRUE), critical=True),
            _extension(_KEY_USAGE, _SIGNS_CERTIFICATES, critical=True),
            _extension(_KEY_ID, _tagged(0x04, self._key_id)),
        )

    def issue(self, host: str) -> str:
        """A server's key and certificate, in PEM."""
        secret, public = _new_key()
        try:
            name = _tagged(0x87, ipaddress.ip_address(host).packed)
        except ValueError:
            name = _tagged(0x82, host.encode())
        key = _sequence(
            _integer(1), _tagged(0x04, secret.to_bytes(32, "big")), _tagged(0xA0, _CURVE)
        )
        return _pem("EC PRIVATE KEY", key) + self._sign(
            host[:64],
            public,
            _extension(_ALTERNATIVE_NAME, _sequence(name)),
            _extension(_EXTENDED_USAGE, _sequence(_SERVER_AUTHENTICATION)),
            _extension(_AUTHORITY_KEY_ID, _sequence(_tagged(0x80, self._key_id))),
        )

    def _sign(self, subject: str, public: bytes, *extensions: bytes) -> str:
        moments = (time.gmtime(time.time() + days * _DAY) for days in (-1, 90))
        algorithm = _sequence(_ECDSA_WITH_SHA256)
        body = _sequence(
            _tagged(0xA0, _integer(2)),
            _integer(1 + secrets.randbits(120)),
            algorithm,
            _name(self._name),
            _sequence(
                *(_tagged(0x17, time.strftime("%y%m%d%H%M%SZ", m).encode()) for m in moments)
            ),
            _name(subject),
            _sequence(_sequence(_ELLIPTIC_KEY, _CURVE), _tagged(0x03, b"\0" + public)),
            _tagged(0xA3, _sequence(*extensions)),
        )
        nonce, point = _new_key()
        r = int.from_bytes(point[1:33], "big") % _ORDER
        digest = int.from_bytes(hashlib.sha256(body).digest(), "big")
        s = pow(nonce, -1, _ORDER) * (digest + r * self._secret) % _ORDER
        signature = _tagged(0x03, b"\0" + _sequence(_integer(r), _integer(s)))
        return _pem("CERTIFICATE", _sequence(body, algorithm, signature))


def _new_key() -> tuple[int, bytes]:
    secret, point = 1 + secrets.randbelow(_ORDER - 1), _BASE
    for bit in f"{secret:b}"[1:]:
        point = _add(point, point)
        point = _add(point, _BASE) if bit == "1" else point
    return secret, b"\x04" + b"".join(part.to_bytes(32, "big") for part in point)


def _add(one: Point, other: Point) -> Point:
    (x, y), (other_x, other_y) = one, other
    rise, run = (3 * x * x - 3, 2 * y) if one == other else (other_y - y, other_x - x)
    slope = rise * pow(run, -1, _PRIME)
    new_x = (slope * slope - x - other_x) % _PRIME
    return new_x, (slope * (x - new_x) - y) % _PRIME


def _tagged(tag: int, content: bytes) -> bytes:
    size = len(content).to_bytes(1 + (len(content) > 255), "big")
    return bytes([tag] if len(content) < 128 else [tag, 0x80 + len(size)]) + size + content


def _sequence(*parts: bytes) -> bytes:
    return _tagged(0x30, b"".join(parts))


def _integer(value: int) -> bytes:
    return _tagged(0x02, value.to_bytes(value.bit_length() // 8 + 1, "big"))


def _name(text: str) -> bytes:
    return _sequence(_tagged(0x31, _sequence(_COMMON_NAME, _tagged(0x0C, text.encode()))))


def _extension(number: int, value: bytes, critical: bool = False) -> bytes:
    return _sequence(
        _tagged(0x06, bytes([0x55, 0x1D, number])), _TRUE * critical, _tagged(4, value)
    )


def _pem(label: str, content: bytes) -> str:
    text = base64.b64encode(content).decode()
    lines = (text[start : start + 64] for start in range(0, len(text), 64))
    return "\n".join([f"-----BEGIN {label}-----", *lines, f"-----END {label}-----\n"])
