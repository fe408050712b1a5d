"""Single sign-on to the console, by OpenID Connect."""
