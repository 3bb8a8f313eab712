"""The owner's operations, one module for each subject. `homing_pigeon.control.registry` says how to add one."""
