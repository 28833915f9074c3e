// Sends a Node.js program's outgoing connections through the sandbox's proxy.
//
// NODE_OPTIONS loads this file. Node's own NODE_USE_ENV_PROXY is missing from Node 20, prints a
// warning in later versions, and does not reach a library that has its own agent. Every client
// calls Socket.connect, so that is replaced here. TLS takes over a socket before it connects, which
// leaves no moment to talk to a proxy on it. So the socket is connected to a one-off loopback
// server, which joins it to the proxy. The syntax here must suit versions as old as 12.
"use strict";
const dns = require("dns");
const { Socket, createServer, isIP, isIPv6 } = require("net"); // before any test mocks them

const PROXY = { host: "127.0.0.1", port: PROXY_PORT };
const RELAYING = { allowHalfOpen: true, noDelay: true };
const LOCAL = /^((.*[.-])?localhost\.?|sandbox|(::ffff:)?127\.[\d.]+|0|0\.0\.0\.0|[0:]+:1?)$/i;
const connect = Socket.prototype.connect;
const systemLookup = dns.lookup;

Socket.prototype.connect = function (...args) {
  const flat = args.flat();
  const options = typeof flat[0] === "object" ? flat[0] : { port: flat[0], host: flat[1] };
  if (!isRemote(options)) return connect.apply(this, args);
  const connected = flat.find((arg) => typeof arg === "function");
  const ownLookup = options.lookup || dns.lookup;
  if (isIP(options.host) ? !options.lookup : ownLookup === systemLookup) {
    return connect.call(this, redirected(this, options), connected);
  }

  // A program's own look-up decides, as mocks such as nock rely on that, unless it finds no DNS.
  const lookup = (name, hints, done) =>
    ownLookup(name, hints, (error, ...answer) => {
      const isUnknown = error && (error.syscall || error.code === "ENOTFOUND");
      if (isUnknown && this.connecting) connect.call(this, redirected(this, options));
      else done(error, ...answer);
    });
  return connect.call(this, { ...options, lookup }, connected);
};

function isRemote(options) {
  const { host, port, path } = options || {};
  const isName = typeof host === "string" && /^[\w.:-]+$/.test(host);
  return isName && !LOCAL.test(host) && port > 0 && port < 65536 && !path;
}

// Returns the options by which a socket reaches the same server through the proxy.
function redirected(socket, options) {
  const { host, port } = options;
  const target = isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
  const isPlainHttp = Number(port) === 80;
  const bridge = createServer(RELAYING).listen({ port: 0, exclusive: true }).unref();
  const fail = (error) => socket.destroy(error);
  const far = new Socket(RELAYING).on("error", fail).on("refusal", fail);
  const abandon = () => {
    bridge.close();
    far.destroy();
  };
  socket.once("close", abandon);

  bridge.once("connection", (near) => {
    bridge.close();
    socket.off("close", abandon);
    // Only the program's own socket may keep it running.
    near.unref().on("error", () => far.destroy());
    far.unref().off("error", fail).on("error", () => near.destroy());
    if (isPlainHttp) joinPlainHttp(near, far, target);
    else near.pipe(far).pipe(near);
  });
  // The look-up waits for the proxy, so a refusal is an error of the socket that never connected.
  const lookup = (_name, _hints, done) => {
    const ready = () => done(null, "127.0.0.1", 4);
    connect.call(far, PROXY, isPlainHttp ? ready : () => openTunnel(far, target, ready));
  };
  return {
    ...options,
    host: isIP(host) ? "localhost" : host, // an address would skip the look-up
    port: bridge.address().port,
    autoSelectFamily: false,
    lookup,
  };
}

// A company's proxy commonly refuses a tunnel to port 80, so only a WebSocket gets one.
function joinPlainHttp(near, far, target) {
  near.once("end", () => far.end());
  far.once("end", () => near.end());
  near.once("data", (data) => {
    const request = data.toString("latin1");
    near.pause();
    if (/\r\nupgrade:/i.test(request.split("\r\n\r\n")[0])) {
      near.unshift(data);
      return openTunnel(far, target, () => near.pipe(far).pipe(near));
    }
    far.write(request.replace(/^(\S+) \//, `$1 http://${target}/`), "latin1");
    near.pipe(far);
    readAnswer(far, target, (head) => {
      near.write(head, "latin1");
      far.pipe(near);
    });
  });
}

function openTunnel(far, target, opened) {
  far.write(`CONNECT ${target} HTTP/1.1\r\nHost: ${target}\r\n\r\n`);
  readAnswer(far, target, opened);
}

// Reads a response's head from the socket. If the proxy itself refuses, `far` emits "refusal".
function readAnswer(far, target, answered) {
  const refuse = (reason) => {
    const error = new Error(`The sandbox's proxy did not connect to ${target}: ${reason}`);
    // Tests of a failure expect this code for a name that leads nowhere.
    error.code = reason.startsWith("403") ? "ENOTFOUND" : "ECONNREFUSED";
    far.destroy().emit("refusal", error);
  };
  const ended = () => refuse("it hung up");
  let answer = "";
  far.once("end", ended).on("data", function read(data) {
    answer += data.toString("latin1");
    const end = answer.indexOf("\r\n\r\n");
    if (end < 0) return;
    far.off("end", ended).off("data", read).pause();
    const head = answer.slice(0, end + 4);
    if (head.includes("\r\nProxy-Status:")) return refuse(head.slice(9, head.indexOf("\r")));
    far.unshift(Buffer.from(answer.slice(head.length), "latin1"));
    answered(head);
  });
}
