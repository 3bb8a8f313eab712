"""What the gateway's key may do, in the box's own answer, for the consent page."""

from homing_pigeon.config.settings import Settings


class KeySummary:
    def __init__(self, settings: Settings, transport: str | None) -> None:
        self.name = next(iter(settings.keyring)).name

    async def rules(self, pairing_made_at: float) -> list[str]:
        return []
