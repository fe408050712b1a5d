"""The shared fleet as a company runs it: behind nginx, with an OpenID Connect provider."""

import json
import socket
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.e2e.deploy.certificates import Certificates
from tests.e2e.deploy.programs import node_with, program
from tests.support.processes import Process, free_port, until

VERSION = "8.8.1"  # the last that runs on Debian 12's Node
HERE = Path(__file__).parent
SECRET = "a+secret/that:needs%escaping"
TENANT = "signed-on"


def person(name, email, *groups, verified=True, **more):
    return {"name": name, "email": email, "email_verified": verified, "groups": groups, **more}


PEOPLE = {
    "ada": person("Ada Løvelace", "ada@shop.example", "support", org=TENANT),
    "namesake": person("Ada Løvelace", "ada@shop.example", "support", verified=False, org=TENANT),
    "grace": person("Grace <b>Hopper</b>", "grace@shop.example", "support", "sre"),
    "intern": person("Ian Tern", "ian@shop.example", "marketing", org=TENANT),
    "drifter": person("Dee Rifter", "dee@shop.example", "support"),
}


def start_provider(folder, port, callback):
    node, env = program("node"), node_with("oidc-provider", VERSION)
    client = {"client_id": "console", "client_secret": SECRET, "redirect_uris": [callback]}
    config = json.dumps({"port": port, "client": client, "people": PEOPLE})
    return Process([node, HERE / "provider.mjs", config], folder / "provider.log", env)


def start_nginx(folder, certificates, **ports):
    template, config = (HERE / "nginx.conf").read_text(), folder / "nginx.conf"
    config.write_text(template.format(folder=folder, **vars(certificates), **ports))
    command = [program("nginx"), "-p", folder, "-c", config, "-e", "stderr"]
    return Process(command, folder / "nginx.log")


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running_site(fleet, folder):
    port, provider_port, certificates = free_port(), free_port(), Certificates(folder)
    url = f"https://127.0.0.1:{port}/console"
    settings = {
        "public_url": url,
        "oidc_issuer": f"http://127.0.0.1:{provider_port}",
        "oidc_client_id": "console",
        "oidc_client_secret": SECRET,
        "oidc_roles": "support=oncall, sre=admin",
        "oidc_tenant_claim": "org",
        "oidc_all_tenants": "sre",
        "log_level": "debug",
    }
    env = {f"ROUNDSMAN_{name.upper()}": value for name, value in settings.items()}
    with ExitStack() as stack:
        own = stack.enter_context
        provider = own(start_provider(folder, provider_port, f"{url}/sign-in/callback"))
        dispatchers = [own(fleet.spawn("dispatcher", "--port", "0", **env)) for _ in range(2)]
        first, second = (each.await_log("dispatcher ready")["port"] for each in dispatchers)
        ports = {"port": port, "first": first, "second": second, "provider": provider_port}
        nginx = own(start_nginx(folder, certificates, **ports))
        provider.await_log("provider ready")
        until(lambda: listens(port) or not nginx.alive, "nginx")
        assert nginx.alive, nginx.log
        yield SimpleNamespace(
            url=url,
            settings=settings,
            provider=provider,
            dispatchers=dispatchers,
            ca=certificates.ca,
        )
        for dispatcher in dispatchers:
            dispatcher.stop()  # so that neither dies with a delivery or a run in hand
