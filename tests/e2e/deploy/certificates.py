"""A private certificate authority, and a certificate of its own for 127.0.0.1."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM
USES = ["digital_signature", "content_commitment", "key_encipherment", "data_encipherment"]
USES += ["key_agreement", "key_cert_sign", "crl_sign", "encipher_only", "decipher_only"]


class Certificates:
    def __init__(self, folder):
        self.ca, self.cert, self.key = (folder / f"{name}.pem" for name in ("ca", "cert", "key"))
        self._signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        signs = x509.KeyUsage(**{use: use == "key_cert_sign" for use in USES})
        loopback = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
        self.ca.write_bytes(self._issue("ca", self._signer, x509.BasicConstraints(True, 0), signs))
        self.cert.write_bytes(self._issue("server", key, loopback))
        unlocked = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        self.key.write_bytes(key.private_bytes(PEM, *unlocked))

    def _issue(self, name, key, *extensions):
        now, day = datetime.now(UTC), timedelta(days=1)
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("ca", name))
        draft = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        for extension in extensions:
            draft = draft.add_extension(extension, critical=True)
        own = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._signer.public_key())
        draft = draft.add_extension(own, critical=False).add_extension(signer, critical=False)
        return draft.sign(self._signer, hashes.SHA256()).public_bytes(PEM)
