"""A morning's work for `pigeon demo --console`: real jobs from three assistants, sent to the demo's runner."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.sender import Client
from homing_pigeon.senses.kit import Sense

_TIMEOUT_SEC = 90
_WEBSITE = {
    "index.html": '<!doctype html>\n<title>Harbour Bakery</title>\n<link rel="stylesheet" href="style.css">\n'
    "<h1>Harbour Bakery</h1>\n<p>Open Monday to Friday, 7 to 15.</p>\n<p>Sourdough, rye and cinnamon buns.</p>\n",
    "style.css": "body {\n  font-family: serif;\n  max-width: 40rem;\n}\n",
    "old-menu.txt": "Sourdough 4.00\nRye 3.50\n",
}
_ORDERS = "printf 'item,count\\nsourdough,41\\nrye,17\\nbuns,96\\n' > orders.csv && wc -l orders.csv"
_SATURDAYS = """\
sed -i 's/Monday to Friday/Monday to Saturday/' index.html
sed -i 's/serif/system-ui/' style.css
printf '<h1>Menu</h1>\\n<p>Sourdough 4.50</p>\\n<p>Rye 4.00</p>\\n' > menu.html
rm old-menu.txt
grep -n Saturday index.html
"""
_SETTINGS = """\
echo "region = eu-north-1"
echo "database = postgres://shop:$(od -An -N8 -tx8 /dev/urandom | tr -d ' ')@db.internal/orders"
echo "retries = 3"
"""
_LINK_CHECK = 'for n in $(seq 1800); do echo "Checked page $n of 1800: no broken link"; sleep 2; done'
# Each is a key, a job's id, its workspace and its script. One job crosses a tripwire, and one ends against the
# prediction. All are harmless, since the demo may have no sandbox.
_FINISHED = (
    ("claude", "look-around", None, "uname -sr && df -h ."),
    ("codex", "import-orders", "reports", _ORDERS),
    ("codex", "plot-orders", "reports", "gnuplot5 -e 'plot \"orders.csv\"'"),
    ("codex", "best-seller", "reports", "sort -t, -k2 -nr orders.csv | head -1"),
    ("codex", "find-croissants", "reports", "grep croissant orders.csv"),
    ("codex", "many-workers", None, "for n in $(seq 30); do sleep 5 & done; wait"),
    ("claude", "read-settings", None, _SETTINGS),
    ("claude", "open-saturdays", "website", _SATURDAYS),
    ("claude", "count-words", "website", "wc -w *.html"),
)


def prepare_box(folder: Path) -> dict[str, Any]:
    """Make the folder that the box offers for review, and return the box's settings."""
    (folder / "website").mkdir()
    for name, text in _WEBSITE.items():
        (folder / "website" / name).write_text(text)
    return {
        "transports": ["file"],
        "additional_secrets": {name: new_secret() for name in ("claude", "codex", "nightly", "backup-sensor")},
        "key_policies": {"nightly": {"approval": "always", "max_result_view": "summary"}},
        "folders": {"website": {"path": str(folder / "website"), "writable": True, "review": True, "keys": ["claude"]}},
        "sensors": {"backups": {"enabled": True, "key_id": "backup-sensor"}},
        "local_signal_port": 0,
        "max_result_view": "redacted",
        "max_timeout_sec": 3600,
        "workers": 3,
        "judge": "advisory",
        "oracle_opinion_mode": "advise",
        "remediation_mode": "deterministic",
        "remediation_storm_ceiling": 20,
    }


def make_history(config_file: Path, config: dict[str, Any]) -> None:
    """Run some jobs to their end, file two alerts, and leave one job running and one held."""
    with ExitStack() as stack:
        clients = {
            name: stack.enter_context(Client.from_config(config_file, key_id=name))
            for name in ("claude", "codex", "nightly")
        }
        for key, job_id, workspace, script in _FINISHED:
            clients[key].wait(clients[key].submit(script, job_id=job_id, workspace=workspace), _TIMEOUT_SEC)
        clients["claude"].submit(_LINK_CHECK, job_id="check-links", timeout_sec=3600)
        tidy = "find . -name '*.log' -mtime +30 -print -delete\ndu -sh ."
        clients["nightly"].submit(tidy, job_id="tidy-logs", workspace="logs")
    sense = Sense("backups", config["additional_secrets"]["backup-sensor"], Path(config["base_dir"], "local-inbox"))
    sense.alert("slow", "low", "Last night's backup took twice as long as usual")
    sense.alert("space", "high", "The backup disk is 93% full")
