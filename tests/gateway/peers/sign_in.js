// Signs in to a gateway with an official TypeScript client, and runs a script there.
// It prints the authorization address, reads the address that the browser returned to, and prints the outcome as JSON.
import { createInterface } from "node:readline";

const [generation, address] = process.argv.slice(2);
const modules =
  generation === "1"
    ? ["index", "streamableHttp", "auth"].map((name) => `@modelcontextprotocol/sdk/client/${name}.js`)
    : ["@modelcontextprotocol/client"];
const sdk = Object.assign({}, ...(await Promise.all(modules.map((name) => import(name)))));

const kept = {};
const redirectUrl = "http://127.0.0.1:1/callback";
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript", redirect_uris: [redirectUrl] },
  clientInformation: () => kept.client,
  saveClientInformation: (client) => void (kept.client = client),
  tokens: () => kept.tokens,
  saveTokens: (tokens) => void (kept.tokens = tokens),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
  discoveryState: () => kept.discovery,
  saveDiscoveryState: (discovery) => void (kept.discovery = discovery),
  redirectToAuthorization: (url) => console.log(url.href),
};
const newTransport = () => new sdk.StreamableHTTPClientTransport(new URL(address), { authProvider });
const newClient = () => new sdk.Client({ name: "test", version: "1" }, { versionNegotiation: { mode: "auto" } });

const first = newTransport();
await newClient().connect(first).catch((error) => {
  if (!kept.verifier) throw error;
});
for await (const line of createInterface({ input: process.stdin })) {
  const answer = new URL(line).searchParams;
  await first.finishAuth(generation === "1" ? answer.get("code") : answer);
}

const [client, transport] = [newClient(), newTransport()];
await client.connect(transport);
const { tools } = await client.listTools();
const before = kept.tokens.refresh_token;
kept.tokens.access_token = "expired";
const result = await client.callTool({ name: "run_script", arguments: { script: "echo $((1000 + 42))" } });
const outcome = { version: transport.protocolVersion, refreshed: kept.tokens.refresh_token !== before, result };
console.log(JSON.stringify({ ...outcome, tools: tools.map((tool) => tool.name) }));
await client.close();
