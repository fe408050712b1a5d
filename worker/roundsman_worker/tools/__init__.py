"""What runs users' code: tools, and the hooks that judge them."""
