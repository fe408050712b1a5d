"""The web console for on-call staff. pages/ says how to add a page."""
