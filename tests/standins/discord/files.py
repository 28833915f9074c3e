"""Attachments, served from signed addresses that take no token."""

import hmac
import time

from aiohttp import web

LIFETIME = 24 * 3600


class Files:
    def __init__(self, discord, faults):
        self.refusing = False
        self._discord = discord
        self._faults = faults
        self._stored = {}

    def attach(self, files):
        """Serve these files, and return the fields of a message that carries them."""
        attachments = [self._store(name, data) for name, data in files.items()]
        return {"files": files, "extra": {"attachments": attachments}}

    async def serve(self, request):
        self._discord.calls.append("download")
        file_id, query = request.match_info["id"], request.query
        if "Authorization" in request.headers:
            self._discord.refused.append("download: the token was sent to the file server")
            return web.Response(status=400)
        if faults := self._faults["download"]:
            return web.Response(status=faults.pop(0)[0])
        if self.refusing:
            return web.Response(status=403)
        if query.get("hm") != _signature(file_id, query.get("ex"), query.get("is")):
            self._discord.refused.append("download: the address is not signed")
            return web.Response(status=404)
        return web.Response(body=self._stored[file_id])

    def _store(self, name, data):
        file_id, now = self._discord.guild.new_id(), int(time.time())
        self._stored[file_id] = data
        expires, issued = f"{now + LIFETIME:x}", f"{now:x}"
        query = f"ex={expires}&is={issued}&hm={_signature(file_id, expires, issued)}&"
        url = f"http://{self._discord.address}/files/{file_id}?{query}"
        return {"id": file_id, "filename": name, "size": len(data), "url": url, "proxy_url": url}


def _signature(*parts):
    return hmac.new(b"standin", repr(parts).encode(), "sha256").hexdigest()
