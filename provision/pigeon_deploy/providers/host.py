"""A machine that we reach over SSH and set up with the recipes: the owner's own, or one rented from a cloud."""

import shlex
from pathlib import Path

from homing_pigeon.errors import Unavailable
from pigeon_deploy import programs
from pigeon_deploy.images import Image
from pigeon_deploy.providers import ssh_console
from pigeon_deploy.providers.target import RemoteCommand, Resource, Survey, Target, Unhealthy
from pigeon_deploy.recipes import hardening, layout, service
from pigeon_deploy.recipes.session import RecipeFailed, connect
from pigeon_deploy.record import Config
from pigeon_deploy.ssh import Login

HARDENING = "a firewall on the host with only SSH open, key-only login, and unattended security updates"


class Host(Target):
    title = "your own machine"
    is_rented = False

    @property
    def login(self) -> Login:
        if not (self.record.login and self.record.login.known_host):
            raise Unavailable(f"{self.record.name} has no machine yet. Run `pigeon-deploy {self.record.kind}` again.")
        return self.record.login

    def survey(self) -> Survey:
        plan = self._pin()
        with connect(self.login) as session:
            machine = session.inspect(self.record.name)
        if not machine.version:
            plan += [f"podman and runc from apt, if missing; {layout.UNIT}, {layout.SETTINGS} and {layout.DATA}"]
        if self.record.harden and not machine.hardened:
            plan += [HARDENING]
        return Survey(machine.architecture, machine.version, plan)

    def _pin(self) -> list[str]:
        assert self.record.login
        if self.record.login.known_host and not self.wishes.host_key:
            return []
        login = self.record.login.pinned()
        voucher = login.check_pin(self.wishes.host_key)
        self.record.login = login
        return [f"a pin for the host key {login.fingerprint} ({voucher})"]

    def prepare(self) -> None:
        if self.record.harden:
            with connect(self.login) as session:
                session.apply(hardening.harden)

    def run(self, image: Image, config: Config) -> Image:
        with connect(self.login) as session:
            try:
                session.apply(service.install, self.record.name, image, config)
            except RecipeFailed as failure:
                raise Unhealthy(str(failure)) from failure
        return image

    def capture(self, words: list[str]) -> tuple[bool, str]:
        with connect(self.login) as session:
            return session.shell(shlex.join(["podman", "exec", layout.NAME, *words]))

    def attach(self, command: RemoteCommand) -> int:
        return ssh_console.attach(self.login, layout.NAME, command)

    def resources(self) -> list[Resource]:
        self._pin()
        with connect(self.login) as session:
            machine = session.inspect(self.record.name)
        description = f"the service, its images, settings and state on {self.login}"
        if machine.hardened:
            description += ", and our firewall, sshd and update rules"
        return [Resource(description, False, self._remove)] if machine.has_traces or machine.hardened else []

    def _remove(self) -> None:
        with connect(self.login) as session:
            session.apply(hardening.undo)
            session.apply(service.remove)

    def logs_command(self, scratch: Path, lines: int, *, follow: bool) -> list[str]:
        journal = f"journalctl --unit {layout.UNIT} --no-pager --lines {lines}" + (" --follow" if follow else "")
        # Without sudo, members of the groups adm and systemd-journal can still read it.
        remote = f"if sudo -n true 2>/dev/null; then exec sudo -n {journal}; else exec {journal}; fi"
        return [programs.locate("ssh"), *self.login.arguments(self.login.write_pin(scratch)), remote]

    def relay_command(self, scratch: Path, port: int) -> list[str]:
        # Connections share one login, which ssh makes anew whenever the last has died.
        shared = ("ControlMaster=auto", f"ControlPath={scratch}/ssh", "ControlPersist=45")
        arguments = self.login.arguments(self.login.write_pin(scratch), *shared)
        return [programs.locate("ssh"), "-W", f"127.0.0.1:{port}", *arguments]
