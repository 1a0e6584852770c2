"""Topology files: reading them, and saying what is wrong with them."""

from lockgroove.topology.files import find_topology, load_topology, parse_topology

__all__ = ["find_topology", "load_topology", "parse_topology"]
