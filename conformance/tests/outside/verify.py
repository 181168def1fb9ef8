"""Verifies ACDP requests with no ACDP code, and writes their key again as PKCS#8."""

import base64
import hashlib
import json
import sys

import jcs
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, utils

UNSIGNED = {"content_hash", "signature", "ctx_id", "lineage_id", "origin_registry", "created_at"}


def check_signature(jwk, signature, message):
    x = base64.urlsafe_b64decode(jwk["x"] + "=")
    if jwk["crv"] == "Ed25519":
        ed25519.Ed25519PublicKey.from_public_bytes(x).verify(signature, message)
        return
    point = b"\x04" + x + base64.urlsafe_b64decode(jwk["y"] + "=")
    key = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), point)
    der = utils.encode_dss_signature(int.from_bytes(signature[:32]), int.from_bytes(signature[32:]))
    key.verify(der, message, ec.ECDSA(hashes.SHA256()))


def verdict(jwk, request):
    content = {name: value for name, value in request.items() if name not in UNSIGNED}
    digest = "sha256:" + hashlib.sha256(jcs.canonicalize(content)).hexdigest()
    if digest != request["content_hash"]:
        return "hash"
    try:
        check_signature(jwk, base64.b64decode(request["signature"]["value"]), digest.encode())
    except InvalidSignature:
        return "signature"
    return "ok"


given = json.load(sys.stdin.buffer)
jwk = given["document"]["verificationMethod"][0]["publicKeyJwk"]
pem = serialization.load_pem_private_key(given["pem"].encode(), None).private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
)
verdicts = [verdict(jwk, request) for request in given["requests"]]
json.dump({"pem": pem.decode(), "verdicts": verdicts}, sys.stdout)
