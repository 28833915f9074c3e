// Sends a Node.js program's outgoing connections through the sandbox's proxy.
//
// NODE_OPTIONS loads this file. Node's own NODE_USE_ENV_PROXY is missing from Node 20, prints a
// warning in later versions, and does not reach a library that has its own agent. Every client
// calls Socket.connect, so that is replaced here. TLS takes over a socket before it connects, which
// leaves no moment to talk to a proxy on it. So the socket is connected to a one-off loopback
// server, which joins it to the proxy. The syntax here must suit versions as old as 12.
"use strict";
const net = require("net");

const PROXY = { host: "127.0.0.1", port: PROXY_PORT, allowHalfOpen: true, noDelay: true };
const LOCAL = /^((.*[.-])?localhost\.?|sandbox|(::ffff:)?127\.[\d.]+|0|0\.0\.0\.0|[0:]+:1?)$/i;
const connect = net.Socket.prototype.connect;

net.Socket.prototype.connect = function (...args) {
  const words = args.flat();
  const options = typeof words[0] === "object" ? words[0] : { port: words[0], host: words[1] };
  if (!isRemote(options)) return connect.apply(this, args);

  const { host, port } = options;
  const target = net.isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
  const entrance = net.createServer({ allowHalfOpen: true, noDelay: true });
  entrance.listen({ port: 0, exclusive: true }).unref();
  this.once("close", () => entrance.close());

  // The look-up waits for the proxy, so a refusal is an error of the socket that never connected.
  const lookup = (_name, _options, done) => {
    const proxy = net.connect(PROXY);
    const abandon = () => proxy.destroy();
    this.once("close", abandon);
    const failed = (error) => done(error);
    const opened = () => {
      proxy.off("error", failed).on("error", () => {});
      entrance.once("connection", (client) => {
        entrance.close();
        this.off("close", abandon);
        // Only the program's own socket may keep it running.
        join(client.unref(), proxy.unref(), Number(port) === 80 ? `http://${target}` : null);
      });
      done(null, "127.0.0.1", 4);
    };
    proxy.once("error", failed);
    // A company's proxy commonly refuses a tunnel to port 80.
    if (Number(port) === 80) proxy.once("connect", opened);
    else openTunnel(proxy, target, opened);
  };
  const redirected = {
    ...options,
    host: net.isIP(host) ? "localhost" : host, // an address would skip the look-up
    port: entrance.address().port,
    autoSelectFamily: false,
    lookup,
  };
  return connect.call(this, redirected, words.find((word) => typeof word === "function"));
};

// A caller with a `lookup` of its own decides for itself where a name leads.
function isRemote(options) {
  const { host, port, path, lookup } = options || {};
  const isName = typeof host === "string" && /^[\w.:-]+$/.test(host);
  return isName && !LOCAL.test(host) && port > 0 && port < 65536 && !path && !lookup;
}

function openTunnel(proxy, target, opened) {
  const refuse = (reason) => {
    const error = new Error(`The sandbox's proxy did not connect to ${target}: ${reason}`);
    proxy.destroy(Object.assign(error, { code: "ECONNREFUSED" }));
  };
  const ended = () => refuse("it hung up");
  let reply = "";
  proxy.write(`CONNECT ${target} HTTP/1.1\r\nHost: ${target}\r\n\r\n`);
  proxy.once("end", ended).on("data", function read(data) {
    reply += data.toString("latin1");
    const end = reply.indexOf("\r\n\r\n");
    if (end < 0) return;
    proxy.off("end", ended).off("data", read).pause();
    if (!reply.startsWith("HTTP/1.1 200")) return refuse(reply.slice(9, reply.indexOf("\r")));
    proxy.unshift(Buffer.from(reply.slice(end + 4), "latin1"));
    opened();
  });
}

// With an origin, the client speaks plain HTTP, and its request line gets the whole URL.
function join(client, proxy, origin) {
  client.on("error", () => proxy.destroy());
  proxy.on("error", () => client.destroy());
  proxy.pipe(client);
  if (!origin) return client.pipe(proxy);
  client.once("end", () => proxy.end());
  client.once("data", (head) => {
    proxy.write(head.toString("latin1").replace(/^(\S+) \//, `$1 ${origin}/`), "latin1");
    client.pipe(proxy);
  });
}
