"""The steps of a deploy that depend on what is deployed, and those steps for a box."""

from abc import ABC, abstractmethod

from pigeon_deploy import box_edits, console, proof
from pigeon_deploy.box_edits import BoxEdits
from pigeon_deploy.providers.target import Target
from pigeon_deploy.record import Config, gateways_of


class Role(ABC):
    def __init__(self, target: Target) -> None:
        self.target, self.record = target, target.record

    @abstractmethod
    def plan(self, config: Config) -> list[str]:
        """What a deploy will do besides making the machine and changing its image and settings."""

    @abstractmethod
    def begin(self, config: Config, *, running: bool) -> Config:
        """The first step after the owner's consent, before anything bills. Returns the settings to deploy."""

    @abstractmethod
    def prove(self, config: Config) -> None:
        """Raise unless the machine, which is healthy, works from the outside too."""

    @abstractmethod
    def removal_plan(self) -> list[str]:
        """What `release` will do."""

    @abstractmethod
    def release(self) -> None:
        """Deal with the other machines that depend on this one, which is being destroyed."""


class BoxRole(Role):
    _edits = BoxEdits()

    def plan(self, config: Config) -> list[str]:
        return [] if self.record.image else [f"the mailbox {config['mailbox_user']}, with a signing secret of its own"]

    def begin(self, config: Config, *, running: bool) -> Config:
        if running:
            self._edits = box_edits.read(self.target, config)
        proof.check_mailbox(config | self._edits.credentials)
        return config

    def prove(self, config: Config) -> None:
        if self._edits.restrict_jobs or self.target.health().paused:
            proof.ask_status(config | self._edits.credentials)
        else:
            proof.send_job(config | self._edits.credentials)

    def removal_plan(self) -> list[str]:
        return []

    def release(self) -> None:
        for name in gateways_of(self.record.name):
            console.say(f"Its gateway stays, and may bill: pigeon-deploy destroy --name {name}")
