"""Tools that ask much of the kernel work in a sandbox. `.ci/run` installs them."""

import pytest

from tests.bot.workspace.fixtures import sh

pytestmark = pytest.mark.slow

FAULTY = r"""
#include <pthread.h>
#include <stdlib.h>
int shared;
void *count(void *unused) { for (int i = 0; i < 100000; i++) shared++; return unused; }
int main(int argc, char **argv) {
    char *volatile block = malloc(8);
    pthread_t threads[2];
    switch (argv[1][0]) {
    case 'o': return block[8];
    case 'l': for (int i = 0; i < 100; i++) block = malloc(8); return 0;
    case 'r':
        for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, count, NULL);
        for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    }
}
"""

NODE = """
const fs = require('fs/promises'), http = require('http'), {execSync} = require('child_process');
const server = http.createServer(async (_, reply) => reply.end(await fs.readFile('note')));
fs.writeFile('note', execSync('echo served')).then(() => server.listen(0, '127.0.0.1', () =>
  http.get({host: '127.0.0.1', port: server.address().port, agent: false}, reply => {
    reply.pipe(process.stdout);
    server.close();
  })));
"""

JAVA = """
import java.net.*;
import java.nio.channels.*;
class Main {
    public static void main(String[] words) throws Exception {
        var here = new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
        var server = ServerSocketChannel.open().bind(here);
        var client = SocketChannel.open(server.getLocalAddress());
        System.out.println(client.isConnected() + " " + NetworkInterface.getByName("lo").isUp());
    }
}
"""


async def require(workspace, *programs):
    for program in programs:
        if not await sh(workspace, f"command -v {program} || true"):
            pytest.skip(f"needs {program} under /usr")


@pytest.mark.parametrize(
    ("options", "command", "report"),
    [
        ("", "gdb -batch -ex 'break main' -ex run -ex 'print argc' --args ./faulty x", "$1 = 2"),
        ("", "strace -f -e trace=exit ./faulty race", "exit(0"),
        ("", "valgrind ./faulty overflow", "Invalid read of size 1"),
        ("-fsanitize=address", "env ./faulty overflow", "heap-buffer-overflow"),
        ("-fsanitize=leak", "env ./faulty leak", "detected memory leaks"),
        # Older versions of ThreadSanitizer fail under a new kernel's address randomisation.
        ("-fsanitize=thread", "setarch -R ./faulty race", "data race"),
    ],
    ids=["gdb", "strace", "valgrind", "asan", "lsan", "tsan"],
)
async def test_debuggers_and_sanitizers_report(workspace, options, command, report):
    await require(workspace, "gcc", command.split()[0])
    await workspace.write("faulty.c", FAULTY.encode())
    await sh(workspace, f"gcc -g -pthread {options} -o faulty faulty.c")
    assert report in await sh(workspace, f"{command} || true")


async def test_node_reads_files_when_it_is_told_to_try_io_uring(workspace):
    await require(workspace, "node")
    await workspace.write("serve.js", NODE.encode())
    assert await sh(workspace, "UV_USE_IO_URING=1 node --no-warnings serve.js") == "served"


async def test_java_compiles_and_connects(workspace):
    await require(workspace, "javac")
    await workspace.write("Main.java", JAVA.encode())
    assert await sh(workspace, "java Main.java") == "true true"


async def test_chromium_runs_a_page(workspace):
    await require(workspace, "chromium")
    await workspace.write("page.html", b"<script>document.write('sum ' + (40 + 2))</script>")
    quiet = "--disable-background-networking --disable-component-update --no-proxy-server"
    browser = f"chromium --headless {quiet} --dump-dom file:///workspace/page.html"
    assert "sum 42" in await sh(workspace, browser)
