from hypothesis import given
from hypothesis import strategies as st

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.protocol.keys import Key, Keyring
from homing_pigeon.store.database import Database
from homing_pigeon.store.principals import Principals
from homing_pigeon.store.revocations import revoke_fingerprint


def ids(db, **secrets):
    keyring = Keyring(Key(name, secret) for name, secret in secrets.items())
    return {principal.key.name: principal.id for principal in Principals(db, lambda: keyring).all()}


def test_id_outlasts_a_new_secret_and_a_new_name(tmp_path):
    db = Database(tmp_path)
    first = ids(db, a="one", b="two")
    assert first["a"] == Key("a", "one").fingerprint  # under which 1.0.0 stored its workspaces
    assert ids(db, a="three", b="two") == first
    assert ids(db, c="three", a="two") == {"c": first["a"], "a": first["b"]}


def test_name_that_was_revoked_or_removed_starts_afresh(tmp_path):
    db = Database(tmp_path)
    first = ids(db, a="one", b="two")
    revoke_fingerprint(db, Key("a", "one").fingerprint, "a")
    assert ids(db, a="three")["a"] != first["a"]
    assert ids(db, b="four")["b"] != first["b"]


def test_old_secret_in_other_hands_gets_nothing_of_its_first_holder(tmp_path):
    db = Database(tmp_path)
    first = ids(db, a="one")
    ids(db, a="two")
    assert ids(db, a="two", b="one")["b"] != first["a"]


def test_two_keys_never_share_an_id(tmp_path):
    db = Database(tmp_path)

    @given(st.permutations("abcd"), st.permutations("12345"), st.integers(0, 4))
    def check(names, secrets, count):
        assert len(set(ids(db, **dict(zip(names[:count], secrets, strict=False))).values())) == count

    check()


def test_workspace_and_jobs_stay_with_a_key_whose_secret_is_new(make_runner):
    runner = make_runner()
    earlier = runner.run("echo kept | tee note", workspace="w")["job_id"]
    runner.stop()
    runner.reconfigure(shared_secret=new_secret())
    assert runner.start().run("cat note", workspace="w")["stdout"] == "kept\n"
    assert runner.client.status(earlier)["tail"] == ["kept"]


def test_upgrade_gives_a_reused_name_nothing_of_its_earlier_holder(tmp_path):
    """In 1.0.0 a new secret meant a new holder. The migration knows only the last secret that sent a job."""
    db = Database(tmp_path)
    for name, secret in {"reused": "one", "kept": "two"}.items():
        fingerprint = Key(name, secret).fingerprint
        db.execute("INSERT INTO principals VALUES (?, ?, ?, NULL)", (fingerprint, name, fingerprint))
    expected = {"reused": Key("reused", "three").fingerprint, "kept": Key("kept", "two").fingerprint}
    assert ids(db, reused="three", kept="two") == expected
    assert ids(db, reused="three", kept="four") == expected
