import json
import sys

import pytest

from tests.support.signing import GITHUB, PrivateSigstore, identity_for

IDENTITY = identity_for("1.0.0")
BEACON = "sigstore-conformance/extremely-dangerous-public-oidc-beacon"


@pytest.fixture(params=["plain", "dsse"])
def signed(request, tmp_path, sigstore):
    artifact, bundle = tmp_path / "artifact", tmp_path / "bundle.json"
    artifact.write_text("the real thing")
    plain = request.param == "plain"
    bundle.write_text(sigstore.sign(artifact, IDENTITY) if plain else sigstore.attest([artifact], IDENTITY))
    return artifact, bundle


@pytest.fixture
def verify(command, sigstore):
    def run(artifact, bundle, identity=IDENTITY, issuer=GITHUB, root=sigstore.trusted_root):
        trust = ["--trusted-root", root] if root else ["--offline"]
        return command("verify", artifact, "--bundle", bundle, "--identity", identity, "--issuer", issuer, *trust)

    return run


def test_a_good_signature_verifies_even_after_an_editor_saved_the_bundle(verify, signed):
    artifact, bundle = signed
    assert verify(artifact, bundle).code == 0
    bundle.write_text(json.dumps(json.loads(bundle.read_text()), indent=2), "utf-8-sig", newline="\r\n")
    assert verify(artifact, bundle).code == 0


def test_a_name_that_the_locale_lacks_is_escaped(verify, signed, tmp_path):
    artifact, bundle = signed
    sys.stdout.reconfigure(encoding="latin-1", errors="strict")
    outcome = verify(artifact.rename(tmp_path / "☃"), bundle)
    assert (outcome.code, "\\u2603" in outcome.said) == (0, True)


def test_a_repositorys_name_matches_in_any_letter_case(verify, signed, sigstore):
    artifact, bundle = signed
    assert verify(artifact, bundle, identity_for("1.0.0", "EXAMPLE/Homing-Pigeon")).code == 0
    bundle.write_text(sigstore.attest([artifact], identity_for("1.0.0", "Example/Homing-Pigeon")))
    assert verify(artifact, bundle).code == 0
    assert verify(artifact, bundle, issuer="https://accounts.example.com").code == 1


def test_a_changed_artifact_is_refused(verify, signed):
    signed[0].write_text("the real thing.")
    outcome = verify(*signed)
    assert outcome.code == 1 and "digest" in outcome.said


@pytest.mark.parametrize(
    ("claim", "reason"),
    [
        ({"identity": identity_for("1.0.1")}, "SANs do not match"),
        ({"identity": IDENTITY.replace("release.yml", "Release.yml")}, "SANs do not match"),
        ({"identity": IDENTITY.replace("tags/v", "tags/V")}, "SANs do not match"),
        ({"identity": IDENTITY.replace("example", "Examples")}, "SANs do not match"),
        ({"identity": IDENTITY[:-2]}, "SANs do not match"),
        ({"issuer": "https://accounts.example.com"}, "OIDCIssuer does not match"),
        ({"issuer": ""}, "must be given"),
        ({"identity": " "}, "must be given"),
        ({"root": None}, "not verified"),
    ],
)
def test_another_signer_is_refused(verify, signed, claim, reason):
    outcome = verify(*signed, **claim)
    assert outcome.code == 1 and reason in outcome.said


def test_another_sigstore_is_refused(verify, signed, tmp_path):
    assert verify(*signed, root=PrivateSigstore(tmp_path).trusted_root).code == 1


@pytest.mark.parametrize("content", [b"", b"{}", b"[]", b"\xff\xfe\0", b"[" * 100_000, None])
def test_a_broken_or_missing_bundle_or_root_is_named(verify, signed, content, tmp_path):
    broken = tmp_path / "broken.json"
    if content is not None:
        broken.write_bytes(content)
    for outcome in (verify(signed[0], broken), verify(*signed, root=broken)):
        assert outcome.code == 1 and "broken.json" in outcome.said


def test_a_missing_artifact_is_named(verify, signed, tmp_path):
    outcome = verify(tmp_path / "absent", signed[1])
    assert outcome.code == 1 and "absent" in outcome.said


def test_an_envelope_of_another_type_is_refused(verify, signed, sigstore):
    artifact, bundle = signed
    bundle.write_text(sigstore.attest([artifact], IDENTITY, payload_type="text/plain"))
    assert verify(artifact, bundle).code == 1


def test_the_real_bundle_verifies_against_the_public_root_for_its_own_artifact_only(verify, third_party):
    identity = f"https://github.com/{BEACON}/.github/workflows/extremely-dangerous-oidc-beacon.yml@refs/heads/main"
    folder = third_party / "sigstore"
    assert verify(folder / "a.txt", folder / "a.txt.sigstore.json", identity, root=None).code == 0
    other = verify(folder / "README.md", folder / "a.txt.sigstore.json", identity, root=None)
    assert other.code == 1 and "was not signed" in other.said
