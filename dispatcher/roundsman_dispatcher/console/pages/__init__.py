"""The console's pages, a file for each subject.

To add a page:

1. Write its route here, like `overview_page`. It takes `ctx: SignedIn`, calls `ctx.require(RIGHT)`,
   reads only what `ctx.tenant()` may see, and returns `ctx.page("NAME", ...)`. A new module goes
   into `PAGES`, in ../app.py.
2. Write ../templates/NAME.html, which extends layout.html and sets `section` to mark its link.
3. For a link in the top bar, add it to the `<nav>` in layout.html.
"""
