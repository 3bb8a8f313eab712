"""The places that the appliance can be put, each behind the `Target` interface."""
