"""A machine that we reach over SSH and set up with the recipes: the owner's own, or one rented from a cloud."""

import shlex
from functools import partial
from pathlib import Path

from homing_pigeon.errors import Unavailable, UsageError
from pigeon_deploy import programs
from pigeon_deploy.images import Image
from pigeon_deploy.providers import ssh_console
from pigeon_deploy.providers.target import RemoteCommand, Resource, Survey, Target, Unhealthy
from pigeon_deploy.recipes import hardening, layout, service, tls
from pigeon_deploy.recipes.session import RecipeFailed, connect
from pigeon_deploy.record import Config
from pigeon_deploy.ssh import Login

HARDENING = "a firewall on the host that admits only SSH and `.local` lookups, key-only login, and security updates"


class Host(Target):
    title = "your own machine"
    is_rented = False

    @property
    def login(self) -> Login:
        if not (self.record.login and self.record.login.known_host):
            raise Unavailable(f"{self.record.name} has no machine yet. Run `{self.record.deploy_line}` again.")
        return self.record.login

    @property
    def _layout(self) -> layout.Layout:
        return layout.GATEWAY if self.record.gateway else layout.BOX

    def public_url(self) -> str:
        assert self.record.gateway
        return f"https://{self.record.gateway.domain}"

    def survey(self) -> Survey:
        plan = self._pin()
        with connect(self.login) as session:
            machine = session.inspect(self.record.name, self._layout)
        if not machine.version:
            places = f"{self._layout.unit}, {self._layout.settings} and {self._layout.data}"
            plan += [f"podman and runc from apt, if missing; {places}"]
        if self.record.gateway:
            plan += self._survey_web_ports(machine)
        if self.record.harden and not machine.hardened:
            plan += [HARDENING]
        return Survey(machine.architecture, machine.version, plan)

    def _survey_web_ports(self, machine: layout.Machine) -> list[str]:
        if machine.hardened:
            raise UsageError(f"{self.login} is hardened, so its firewall admits only SSH. Use another host.")
        if machine.other_web_server:
            raise UsageError(
                f"Something already listens on port 80 or 443 of {self.login}. Use another host, "
                "or run `pigeon gateway` behind that server yourself, as docs/gateway.md shows."
            )
        proxy = f"Caddy from apt, OPEN TO ALL on ports 80 and 443, with a certificate for {self.public_url()}"
        return [] if machine.version else [f"{proxy} (it accepts the terms of Let's Encrypt or ZeroSSL for you)"]

    def _pin(self) -> list[str]:
        assert self.record.login
        if self.record.login.known_host and not self.choices.host_key:
            return []
        login = self.record.login.pinned()
        matched = login.check_pin(self.choices.host_key)
        self.record.login = login
        return [f"a pin for the host key {login.fingerprint} ({matched})"]

    def prepare(self) -> None:
        if self.record.harden:
            with connect(self.login) as session:
                session.apply(hardening.harden)

    def run(self, image: Image, config: Config) -> Image:
        with connect(self.login) as session:
            try:
                if gateway := self.record.gateway:
                    command = self.gateway_command("127.0.0.1")
                    session.apply(service.install_gateway, self.record.name, image, config, command)
                    session.apply(tls.install, gateway.domain)
                else:
                    session.apply(service.install, self.record.name, image, config)
            except RecipeFailed as failure:
                raise Unhealthy(str(failure)) from failure
        return image

    def roll_back(self, image: Image, config: Config) -> None:
        if self.record.gateway:
            super().roll_back(image, config)
            return
        with connect(self.login) as session:
            session.apply(partial(service.install, is_rollback=True), self.record.name, image, config)

    def finish_upgrade(self) -> None:
        if not self.record.gateway:
            with connect(self.login) as session:
                session.apply(service.delete_ledger_copies)

    def capture(self, words: list[str], stdin: str = "") -> tuple[bool, str]:
        flags = ["--interactive"] if stdin else []
        with connect(self.login) as session:
            return session.shell(shlex.join(["podman", "exec", *flags, self._layout.name, *words]), stdin)

    def restart_container(self) -> None:
        with connect(self.login) as session:
            restarted, output = session.shell(f"systemctl restart {self._layout.unit}")
        if not restarted:
            raise Unhealthy(f"{self.record.name} did not start again: {output}")

    def attach(self, command: RemoteCommand) -> int:
        return ssh_console.attach(self.login, self._layout.name, command)

    def resources(self) -> list[Resource]:
        self._pin()
        with connect(self.login) as session:
            machine = session.inspect(self.record.name, self._layout)
        description = f"the service, its images, settings and state on {self.login}"
        hardened = machine.hardened and not self.record.gateway  # the hardening belongs to the host's box
        if hardened:
            description += ", and our firewall, sshd and update rules"
        if self.record.gateway:
            description += ", and its TLS proxy and certificate"
        return [Resource(description, False, self._remove)] if machine.has_traces or hardened else []

    def _remove(self) -> None:
        with connect(self.login) as session:
            session.apply(tls.remove if self.record.gateway else hardening.undo)
            session.apply(service.remove, self._layout)

    def logs_command(self, scratch: Path, lines: int, *, follow: bool) -> list[str]:
        units = f"--unit {self._layout.unit}" + (f" --unit {layout.TLS_NAME}" if self.record.gateway else "")
        journal = f"journalctl {units} --no-pager --lines {lines}" + (" --follow" if follow else "")
        # Without sudo, members of the groups adm and systemd-journal can still read it.
        remote = f"if sudo -n true 2>/dev/null; then exec sudo -n {journal}; else exec {journal}; fi"
        return [programs.locate("ssh"), *self.login.arguments(self.login.write_pin(scratch)), remote]

    def relay_command(self, scratch: Path, port: int) -> list[str]:
        # Connections share one login, which ssh makes anew whenever the last has died.
        shared = ("ControlMaster=auto", f"ControlPath={scratch}/ssh", "ControlPersist=45")
        arguments = self.login.arguments(self.login.write_pin(scratch), *shared)
        return [programs.locate("ssh"), "-W", f"127.0.0.1:{port}", *arguments]
