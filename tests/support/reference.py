"""Starting the reference runner so that it stays on loopback: its own defaults point at a mail provider."""

from homing_pigeon.config.secrets import new_secret


def reference_command():
    return ["homing-pigeon", "--ignore-personal-documents"]


def reference_config(folder, **settings):
    """A config with the reference's fastest polling, which our runner loads too."""
    for name in ("in", "out"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    folders = {"inbox_dir": str(folder / "in"), "outbox_dir": str(folder / "out"), "extension_poll_interval_sec": 0.2}
    return {
        "base_dir": str(folder / "state"),
        "shared_secret": new_secret(),
        "poll_interval_sec": 1,
        "transports": ["file"],
        "transport_file": folders,
        "oracle_mode": "deterministic",
        "extension_sources": False,
        "local_signal_port": 0,
        "imap_host": "localhost",
        "smtp_host": "localhost",
        "mailbox_user": "a@example.org",
        "mailbox_password": "-",
        **settings,
    }
