"""Services: jobs that stay up in a workspace, and whose ports that key's later jobs there can reach."""
