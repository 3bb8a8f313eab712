"""The assistant's side, and this project's public Python interface.

with Client.from_config() as box:
    result = box.run("uname -a")
    print(result.exit_code, result.stdout)
"""

from homing_pigeon.errors import PigeonError
from homing_pigeon.sender.client import Client, NoReply
from homing_pigeon.sender.messages import BadReply, inline_file
from homing_pigeon.sender.result import Result
from homing_pigeon.sender.transfer import TransferReport

__all__ = ["BadReply", "Client", "NoReply", "PigeonError", "Result", "TransferReport", "inline_file"]
