"""Topology files: reading them, and saying what is wrong with them."""

from lockgroove.topology.files import load_topology, parse_topology

__all__ = ["load_topology", "parse_topology"]
