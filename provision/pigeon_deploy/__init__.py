"""Puts the appliance on a machine. Only the `pigeon-deploy` command and the recipes are public."""
