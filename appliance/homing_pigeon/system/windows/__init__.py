"""Windows' own calls, through pywin32. Only `homing_pigeon.system` and the portable backend import these modules."""
