"""pyinfra recipes. `pigeon-deploy` runs them on one host; `fleet` offers them to pyinfra's own command line."""
