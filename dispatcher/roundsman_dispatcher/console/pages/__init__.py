"""The console's pages, a file for each subject.

To add a page:

1. Write its route here. It takes `ctx: SignedIn` and returns `ctx.page("NAME", ...)`, as
   `overview_page` does. A new file's `router` goes into `PAGES`, in ../app.py.
2. Write ../templates/NAME.html, which extends layout.html.
3. For a link in the top bar, add it to the `<nav>` in layout.html.
"""
