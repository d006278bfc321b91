"""The host's scheduler on more cores than this machine has."""
