"""What handlers and scheduled loops import. It carries provenance, so that their code cannot."""
