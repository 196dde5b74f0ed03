import os
import re
import ssl
import subprocess
import tempfile
from pathlib import Path

import certifi
import pytest
import trustme

from tests.support.fixtures import or_skip
from tests.support.servers import find_program
from webhooks_admin.protocol.root_certificates import RootDirectory, subject_hash


def openssl(*arguments, **options):
    program = or_skip(lambda: find_program("openssl", "openssl"))
    return subprocess.run([program, *arguments], check=True, capture_output=True, text=True, **options).stdout


def test_every_usual_root_has_the_hash_that_openssl_gives_it(tmp_path):
    roots = re.findall(r"-----BEGIN [^-]+-----[^-]+-----END [^-]+-----", Path(certifi.where()).read_text())
    for number, root in enumerate(roots):
        (tmp_path / f"{number}.pem").write_text(root)
    openssl("rehash", tmp_path)
    expected = {link.read_text(): link.stem for link in tmp_path.iterdir() if link.is_symlink()}
    assert len(expected) > 100
    assert {root: subject_hash(ssl.PEM_cert_to_DER_cert(root)) for root in roots} == expected


@pytest.mark.parametrize("string_mask", ["utf8only", "default", "pkix"])
@pytest.mark.parametrize(
    "subject", ["/CN=  Two   WORDS ", "/O=Zoë ÉTÉ/CN=例", "/O=b+CN=a+OU=c", "/description=" + "x" * 300]
)
def test_an_unusual_name_has_the_hash_that_openssl_gives_it(tmp_path, subject, string_mask):
    (tmp_path / "conf").write_text(f"[req]\ndistinguished_name=name\nstring_mask={string_mask}\n[name]\n")
    options = "-x509 -config conf -utf8 -multivalue-rdn -newkey ed25519 -nodes -keyout key -subj"
    pem = openssl("req", *options.split(), subject, cwd=tmp_path)
    assert subject_hash(ssl.PEM_cert_to_DER_cert(pem)) == openssl("x509", "-noout", "-hash", input=pem).strip()


def test_roots_with_the_same_name_are_all_trusted(tmp_path):
    authorities = [trustme.CA(organization_name="same", organization_unit_name="same") for _ in range(3)]
    roots = RootDirectory(b"".join(authority.cert_pem.bytes() for authority in authorities))
    for authority in authorities:
        authority.issue_cert("a.test").cert_chain_pems[0].write_to_path(tmp_path / "leaf.pem")
        assert "OK" in openssl("verify", "-CApath", os.path.realpath(roots.path), tmp_path / "leaf.pem")


def test_the_directory_is_private_and_is_deleted_with_its_object():
    roots = RootDirectory(trustme.CA().cert_pem.bytes())
    directory = Path(roots.path).resolve()
    assert (directory.stat().st_mode & 0o777, roots.is_intact()) == (0o700, True)
    next(directory.iterdir()).unlink()
    assert not roots.is_intact()
    del roots
    assert not directory.exists()


def test_a_killed_workers_directory_is_deleted_and_a_running_workers_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    pem = trustme.CA().cert_pem.bytes()
    running, abandoned, unrelated = RootDirectory(pem), tmp_path / "webhooks-roots-left", tmp_path / "other"
    abandoned.mkdir()
    unrelated.mkdir()
    for directory in tmp_path.iterdir():
        os.utime(directory, (0, 0))
    RootDirectory(pem)
    assert (running.is_intact(), abandoned.exists(), unrelated.exists()) == (True, False, True)
