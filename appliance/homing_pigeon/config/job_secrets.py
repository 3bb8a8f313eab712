"""The settings of a secret that jobs can use and never see."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, SecretStr

from homing_pigeon.config.sections import Section, Trimmed
from homing_pigeon.protocol.access import Host
from homing_pigeon.protocol.fields import EnvName
from homing_pigeon.protocol.policy import DANGEROUS_ENV, is_listed

# A shorter value would be masked wherever it occurs by chance.
_VALUE = re.compile(r"[ -~]{8,8192}")
_SET_BY_THE_SANDBOX = ("*_PROXY", "SSL_CERT_*", "*_CA_BUNDLE", "*_CAINFO", "*_CA_CERTS", "USER", "LANG", "TMPDIR")


def _fits_a_header(value: SecretStr) -> SecretStr:
    if not _VALUE.fullmatch(value.get_secret_value()):
        raise ValueError("it goes into a header, so it must be one line of 8 to 8192 ASCII characters")
    return value


def _is_free(name: str) -> str:
    if is_listed(name.upper(), (*DANGEROUS_ENV, *_SET_BY_THE_SANDBOX)):
        raise ValueError("jobs need that variable for something else; pick another name")
    return name


SecretName = Annotated[EnvName, AfterValidator(_is_free)]


class JobSecret(Section):
    value: Annotated[SecretStr, Trimmed, AfterValidator(_fits_a_header)] = Field(
        description="What the proxy puts in place of the placeholder. `value_file` names a file that holds it."
    )
    hosts: list[Host] = Field([], description="The hosts that get it, over HTTPS only. They must be allowed as usual.")
