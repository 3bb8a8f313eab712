"""The commands of `pigeon-deploy`."""

import shlex
import subprocess
import sys
import tempfile
from collections import deque
from contextlib import nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from homing_pigeon.cli.main import PLAIN
from homing_pigeon.cli.printing import print_fields, print_json
from homing_pigeon.errors import PigeonError
from homing_pigeon.text import spell_out_what_the_locale_lacks
from homing_pigeon.threads import start_thread
from pigeon_deploy import box_config, console, gateway_cli, lifecycle, owner_commands, signatures
from pigeon_deploy import options as flags
from pigeon_deploy.console_tunnel import ConsoleTunnel
from pigeon_deploy.deployments import TARGETS, existing, existing_box, opened, role_of
from pigeon_deploy.options import BoxFlags, ImageFlags, MailFlags, grouped
from pigeon_deploy.providers.digitalocean import DigitalOcean
from pigeon_deploy.providers.fly import Fly
from pigeon_deploy.providers.hetzner import Hetzner
from pigeon_deploy.providers.host import Host
from pigeon_deploy.providers.target import EXPORTER_PORT, MachineChoices, Target
from pigeon_deploy.record import DEFAULT_GATEWAY_NAME, DeploymentRecord, chosen_name
from pigeon_deploy.ssh import Login
from pigeon_deploy.tunnel import Tunnel

app = typer.Typer(
    help="Put Homing Pigeon on your own cloud account or your own machine, from a verified release.",
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    **PLAIN,
)
app.add_typer(gateway_cli.app, name="gateway")


@app.command()
@grouped
def fly(
    box: BoxFlags,
    mail: MailFlags,
    image: ImageFlags,
    region: flags.Region = None,
    memory: flags.Memory = None,
    org: flags.Org = None,
) -> None:
    """Deploy to Fly.io, with the token in FLY_API_TOKEN."""
    with opened(box.name, "fly", org=org) as record:
        _deploy(Fly(record, MachineChoices(region, memory_mb=memory)), box, mail, image)


@app.command()
@grouped
def hetzner(box: BoxFlags, mail: MailFlags, image: ImageFlags, server: flags.ServerFlags) -> None:
    """Deploy to Hetzner Cloud, with the token in HCLOUD_TOKEN."""
    with opened(box.name, "hetzner") as record:
        _deploy(Hetzner(record, MachineChoices(**asdict(server))), box, mail, image)


@app.command()
@grouped
def digitalocean(box: BoxFlags, mail: MailFlags, image: ImageFlags, server: flags.ServerFlags) -> None:
    """Deploy to DigitalOcean, with the token in DIGITALOCEAN_ACCESS_TOKEN."""
    with opened(box.name, "digitalocean") as record:
        _deploy(DigitalOcean(record, MachineChoices(**asdict(server))), box, mail, image)


@app.command()
@grouped
def ssh(
    destination: Annotated[str, Argument(metavar="USER@HOST[:PORT]")],
    box: BoxFlags,
    mail: MailFlags,
    image: ImageFlags,
    ssh_key: flags.SshKey = None,
    host_key: flags.HostKey = None,
    harden: Annotated[bool, Option("--harden", help="Close all but SSH, allow only keys, and update daily.")] = False,
) -> None:
    """Deploy to a Debian or Ubuntu machine of your own."""
    with opened(box.name, "ssh", login=Login.parse(destination, ssh_key)) as record:
        record.harden |= harden
        _deploy(Host(record, MachineChoices(host_key=host_key)), box, mail, image)


def _deploy(target: Target, box: BoxFlags, mail: MailFlags, image: ImageFlags) -> None:
    record = target.record
    request = image.request(record, record.signed_version)
    config = box_config.gather(record.read_config(), box.config, asdict(mail), record.default_workers)
    config = box_config.route_mail(config, target.title, target.blocked_mail_ports, insisted=bool(mail.mail_send))
    lifecycle.deploy(role_of(target), config, request)
    if not request.dry_run:
        run_there = record.exec_line
        console.say(
            f"Its secret is in {record.config_file}\nWhoever has that secret can run jobs there.\n\n"
            f"Send a job:            pigeon send --config {shlex.quote(str(record.config_file))} -c date\n"
            f"Pause the box:         {run_there} pause\n"
            f"Connect an assistant:  {run_there} key add assistant --sender-config assistant.json\n"
            "                       and give it the MCP server `pigeon mcp --config assistant.json`"
        )


@app.command("exec", context_settings={"allow_interspersed_args": False})
def exec_(args: Annotated[list[str], Argument(metavar="-- ARGS")], name: flags.Name = None) -> None:
    """Run `pigeon ARGS` on the box: pause, jobs, approve, key add, config set, backup and the rest."""
    raise typer.Exit(owner_commands.run(existing(name, gateway=args[0] == "gateway"), args))


@app.command()
def restart(name: flags.Name = None) -> None:
    """Restart it, for a setting that waits for that. Running jobs get their grace period."""
    target = existing(name)
    with target.record.locked():
        target.restart()
    console.say(f"{target.record.name} is healthy again.")


@app.command()
def status(name: flags.Name = None, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Show what exists, and exit with 0 if the runner is healthy."""
    facts = lifecycle.describe(existing(name))
    if as_json:
        print_json(facts)
    else:
        print_fields(facts)
    raise typer.Exit(0 if facts["healthy"] else 1)


@app.command()
def logs(
    name: flags.Name = None,
    lines: Annotated[int, Option("--lines", "-n", min=1, help="How many of the last lines.")] = 100,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing.")] = False,
) -> None:
    """Print the runner's log."""
    with tempfile.TemporaryDirectory() as scratch:
        command = existing(name).logs_command(Path(scratch), lines, follow=follow)
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, errors="replace") as reader:
            assert reader.stdout
            for line in reader.stdout if follow else deque(reader.stdout, lines):
                console.say(line.rstrip("\n"))
    raise typer.Exit(reader.returncode)


@app.command()
@grouped
def upgrade(image: ImageFlags, name: flags.Name = None) -> None:
    """Move to the latest release, keeping the state. Rolls back if it does not work."""
    target = existing(name)
    with target.record.locked():
        lifecycle.deploy(role_of(target), lifecycle.working(target.record)[1], image.request(target.record, None))


@app.command()
def rotate_secret(name: flags.Name = None, yes: flags.Yes = False) -> None:
    """Give the box a new signing secret. The old one stops working."""
    target = existing_box(name, "Give it a new key with --config, or destroy it and deploy it again.")
    if not yes:
        console.confirm("The old secret will stop working. Jobs and workspaces stay. Go ahead?")
    with target.record.locked():
        lifecycle.rotate_secret(role_of(target))
    console.say(f"The new secret is in {target.record.config_file}")


@app.command()
def destroy(
    name: flags.Name = None,
    place: Annotated[
        str | None, Option("--from", help="If the record is lost: fly, hetzner, digitalocean or USER@HOST.")
    ] = None,
    gateway: Annotated[bool, Option("--gateway", help="With --from: it is a gateway.")] = False,
    org: flags.Org = None,
    ssh_key: flags.SshKey = None,
    host_key: flags.HostKey = None,
    yes: flags.Yes = False,
    dry_run: flags.DryRun = False,
) -> None:
    """Delete all that was made for a deployment, and nothing else."""
    name = name or (DEFAULT_GATEWAY_NAME if gateway and place else chosen_name(None))
    kind: Any = place.strip().lower() if place else existing(name).record.kind
    login = None
    if place and kind not in ("fly", "hetzner", "digitalocean"):
        kind, login = "ssh", Login.parse(place, ssh_key)
    stored = DeploymentRecord.load(name)
    gateway |= bool(stored and stored.gateway)
    with opened(name, kind, login=login, org=org, gateway=gateway) as record:
        lifecycle.destroy(
            role_of(TARGETS[record.kind](record, MachineChoices(host_key=host_key))), yes=yes, dry_run=dry_run
        )


@app.command()
def tunnel(
    name: flags.Name = None,
    port: Annotated[int, Option(min=0, max=65535, help="The loopback port on this computer.")] = EXPORTER_PORT,
    with_console: Annotated[bool, Option("--console/--no-console", help="Bring the box's console too.")] = True,
    console_port: Annotated[int, Option(min=0, max=65535, help="Its port here. Default: a free one.")] = 0,
) -> None:
    """Bring the box's console, and its metrics for the dashboards, to this computer."""
    target = existing_box(name, "It has no metrics or console.")
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as scratch,  # short, because it will hold a socket
        Tunnel(port, target.relay_command(Path(scratch), EXPORTER_PORT)) as metrics,
        Tunnel(console_port, [], to_console=True) if with_console else nullcontext() as pages,
        suppress(KeyboardInterrupt),
    ):
        console.say(
            f"The metrics of {target.record.name} are at http://127.0.0.1:{metrics.server_address[1]}/metrics\n"
            "For the dashboards, run this in the checkout, and open http://127.0.0.1:3000\n"
            "  docker compose -f appliance/dashboards/compose.yaml up -d\n"
            "Ctrl-C closes the tunnel."
        )
        serving = start_thread("metrics tunnel", metrics.serve_forever)
        if pages:
            start_thread("console tunnel", pages.serve_forever)
            ConsoleTunnel(target, Path(scratch), pages).keep_running()
        serving.join()


@app.command()
def verify(
    file: Annotated[Path, Argument(help="The artifact.")],
    bundle: Annotated[Path, Option(help="Its Sigstore bundle, plain or DSSE.")],
    identity: Annotated[str, Option(help="Who must have signed it.")],
    issuer: Annotated[str, Option(help="Who must vouch for that identity.")],
    offline: flags.Offline = False,
    trusted_root: flags.TrustedRoot = None,
) -> None:
    """Check a file's Sigstore signature, as every deployment does."""
    verifier = signatures.trust(trusted_root, offline=offline)
    signatures.verify(file, bundle, identity=identity, issuer=issuer, verifier=verifier)
    console.say(f"OK: {file} is signed by {identity}, vouched for by {issuer}")


def run() -> None:
    spell_out_what_the_locale_lacks()
    try:
        app(prog_name="pigeon-deploy")
    except (PigeonError, OSError) as error:
        console.say(f"pigeon-deploy: {error}", err=True)
        sys.exit(error.exit_code if isinstance(error, PigeonError) else 1)
