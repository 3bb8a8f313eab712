"""A rented cloud server. A subclass finds, prices and creates it, and it is then set up like any other host."""

from abc import abstractmethod
from dataclasses import dataclass

from homing_pigeon.errors import PigeonError, Unavailable, UsageError
from pigeon_deploy import console, programs, ssh
from pigeon_deploy.images import Architecture
from pigeon_deploy.providers.host import HARDENING, Host
from pigeon_deploy.providers.target import Resource, Survey, poll
from pigeon_deploy.recipes.session import connect

ANYWHERE = ["0.0.0.0/0", "::/0"]
SSH_PORT = 22


class SoldOut(PigeonError):
    pass


@dataclass(frozen=True, order=True)
class ServerOffer:
    monthly: float
    size: str
    region: str
    architecture: Architecture
    price: str


@dataclass(frozen=True)
class Server:
    size: str
    region: str
    architecture: Architecture
    address: str | None  # None until it is up


class RentedHost(Host):
    is_rented = True
    _offers: list[ServerOffer]

    @abstractmethod
    def find_server(self) -> Server | None: ...

    @abstractmethod
    def offers(self) -> list[ServerOffer]:
        """Every size that can be had now, in every region."""

    @abstractmethod
    def ensure_server(self, offer: ServerOffer | None, public_key: str) -> str:
        """Make the key, the firewall and (given an offer) the server. Wait for it, and return its address."""

    @abstractmethod
    def resources(self) -> list[Resource]: ...

    def survey(self) -> Survey:
        for program in ("ssh", "ssh-keygen"):  # found missing now, and not once a server bills
            programs.locate(program)
        self._offers = []
        if not (server := self.find_server()):
            return self._survey_offers()
        if not self.record.key_file.exists():
            raise PigeonError(
                f"{self.title} already has a server labelled {self.record.name}, and its SSH key is not on this "
                f"computer. Choose another --name, or remove it: "
                f"pigeon-deploy destroy --name {self.record.name} --from {self.record.kind}"
            )
        self.choices.refuse_move(size=server.size, region=server.region)
        if not (self.record.login and server.address):
            return Survey(server.architecture, plan=["the rest of the setup, on the server that already exists"])
        return super().survey()

    def _survey_offers(self) -> Survey:
        everything = sorted(self.offers())
        size, region = self.choices.size, self.choices.region
        self._offers = [each for each in everything if size in (None, each.size) and region in (None, each.region)]
        if not self._offers:
            near = [each for each in everything if size == each.size or region == each.region]
            wanted = f"{size or 'any size'} in {region or 'any region'}"
            raise UsageError(f"{self.title} cannot supply {wanted} now. {_suggest(near or everything)}")
        offer = self._offers[0]
        self._offers += [each for each in everything if each not in self._offers]
        server = f"a Debian 13 server, {offer.size} in {offer.region}, for {offer.price}"
        return Survey(offer.architecture, plan=[server, "an SSH key, and a firewall with only SSH open", HARDENING])

    def prepare(self) -> None:
        offer = self._offers[0] if self._offers else None
        self.record.harden = True
        if offer:  # a new server has a new host key, and nothing to roll back to
            self.record.login = self.record.image = None
        self.record.save()
        try:
            address = self.ensure_server(offer, ssh.public_key(self.record.key_file))
        except SoldOut as error:  # the owner agreed to a price, so no other size is chosen for them
            raise SoldOut(f"{error} {_suggest(self._offers[1:])}") from error
        if not self.record.login:
            self.record.login = self._await_ssh(address)
            self.record.save()
        super().prepare()

    def _await_ssh(self, address: str) -> ssh.Login:
        console.step(f"Waiting for SSH on {address}")
        failures = []

        def try_login() -> ssh.Login | None:
            try:
                login = ssh.Login(host=address, user="root", port=SSH_PORT, key=self.record.key_file).pinned()
                with connect(login) as session:
                    session.shell("cloud-init status --wait")  # it holds apt's lock while it runs
            except Unavailable as error:
                failures.append(error)
                return None
            return login

        if not (login := poll(try_login, tries=90)):
            raise failures[-1]
        console.step(f"Pinned its host key, {login.fingerprint}")
        return login


def _suggest(offers: list[ServerOffer]) -> str:
    lines = [f"\n  --size {each.size} --region {each.region}   {each.price}" for each in offers[:5]]
    return "These can be had:" + "".join(lines) if lines else "Nothing else is on offer; try again later."
