// Loaded into each Node process of a job that has a proxy. It sends `fetch`, `http` and `https` through the proxy
// on versions of Node that do not know NODE_USE_ENV_PROXY.
"use strict";

function install(proxy) {
  const http = require("http");
  const https = require("https");
  const net = require("net");
  const tls = require("tls");
  const direct = (process.env.no_proxy || "").split(",");

  function tunnel(host, port, done) {
    if (direct.includes(host) || (host === proxy.hostname && String(port) === proxy.port)) {
      const socket = net.connect({ host, port, autoSelectFamily: true }).once("error", done);
      return socket.once("connect", () => done(null, socket.removeListener("error", done)));
    }
    const path = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
    const request = http.request({ host: proxy.hostname, port: proxy.port, method: "CONNECT", path, agent: false });
    request.once("error", done).end();
    request.once("connect", (response, socket, body) => {
      if (response.statusCode === 200) return done(null, socket);
      socket.destroy();
      done(new Error(`the proxy answered ${response.statusCode} for ${path}. ${body}`.trim()));
    });
  }

  function connect(secure, options, done) {
    const host = (options.hostname || options.host || "localhost").replace(/^\[|\]$/g, "");
    tunnel(host, options.port || (secure ? 443 : 80), (error, socket) => {
      if (error || !secure) return done(error, socket);
      const servername = options.servername || (net.isIP(host) ? undefined : host);
      const secured = tls.connect({ ...options, path: undefined, host, servername, socket }).once("error", done);
      secured.once("secureConnect", () => done(null, secured.removeListener("error", done)));
    });
  }

  for (const module of [http, https]) {
    const plain = module.globalAgent.createConnection;
    module.globalAgent.createConnection = function (options, done) {
      if (options.socketPath) return plain.call(this, options, done);
      connect(module === https, options, done);
    };
  }

  const plainFetch = globalThis.fetch;
  if (!plainFetch) return;
  const dispatcher = Symbol.for("undici.globalDispatcher.1");
  let ours;
  globalThis.fetch = function fetch(resource, options) {
    // Node exports no class for fetch's connections, but loading `Headers` makes a default instance of it.
    if (new Headers() && globalThis[dispatcher].constructor.name !== "Agent") return plainFetch(resource, options);
    ours = ours || new globalThis[dispatcher].constructor({
      connect: (target, done) => connect(target.protocol === "https:", target, done),
    });
    return plainFetch(resource, { dispatcher: ours, ...options });
  };
}

if (process.env.https_proxy && !process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) {
  install(new URL(process.env.https_proxy));
}
