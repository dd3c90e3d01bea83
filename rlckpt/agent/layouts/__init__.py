"""Where each of Ray's layouts keeps what. Nothing else knows file names or storage keys."""
