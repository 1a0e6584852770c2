"""What an operator does to a cluster: ACLs, checks and backfills."""
