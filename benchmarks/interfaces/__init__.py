"""Every feature, through each interface, on a small store and a large one."""
