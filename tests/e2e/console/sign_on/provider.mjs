// A certified OpenID Connect provider on loopback. Its own development pages take any password.
// Its argument is JSON: the port, the client, and each person's claims.

import { createRequire } from "node:module";

const { default: Provider } = await import(createRequire(import.meta.url).resolve("oidc-provider"));
const { port, client, people } = JSON.parse(process.argv[2]);

new Provider(`http://127.0.0.1:${port}`, {
  clients: [client],
  pkce: { required: () => true },
  cookies: { keys: ["only for tests"] },
  claims: { profile: ["name", "groups", "org"], email: ["email", "email_verified"] },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...people[sub] }) }),
}).listen(port, "127.0.0.1", () => console.log(JSON.stringify({ event: "provider ready" })));
