"""A pipeline model of the AMX kernel."""
