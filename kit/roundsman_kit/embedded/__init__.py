"""A fleet on one machine: a private store, a dispatcher and a worker."""
