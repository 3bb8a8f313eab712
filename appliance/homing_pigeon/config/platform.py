"""What the box says about itself to a key holder."""

import platform
import shutil
from collections.abc import Callable
from typing import Any

from homing_pigeon import __version__
from homing_pigeon.config.settings import Settings

_TOOLS = ("sh", "bash", "powershell", "pwsh", "python3", "python", "curl", "git", "tar")


def platform_card(level: str, settings: Settings, which: Callable[[str], str | None] = shutil.which) -> dict[str, Any]:
    card: dict[str, Any] = {"disclosure": level}
    if level == "none":
        return card
    family = platform.system().lower()
    card |= {"os_family": family, "default_interpreter": settings.interpreter, "protocol_versions": [1]}
    if level in ("standard", "full"):
        card |= {"os_release": platform.release(), "python_version": platform.python_version()}
        card["runner_version"] = __version__
    if level == "full":
        card["path_tools"] = {tool: which(tool) is not None for tool in _TOOLS}
    return card
