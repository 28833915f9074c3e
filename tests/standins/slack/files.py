"""Files that messages hold: their descriptions, and the host that serves their bytes."""

import mimetypes
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode
from uuid import uuid4

from aiohttp import web

from .rules import Refusal

SIGN_IN_PAGE = '<!DOCTYPE html><html lang="en-US"><title>Slack</title>Sign in to Acme</html>'


@dataclass
class File:
    id: str
    name: str
    data: bytes
    thin: bool  # messages give only its id, as in a channel shared with another organisation
    deleted: bool = False
    moved_to: str | None = None  # where a download is redirected
    extra: dict = field(default_factory=dict)  # further fields, such as those of a clip

    @property
    def mimetype(self):
        return mimetypes.guess_type(self.name)[0] or "text/plain"


class Files:
    def __init__(self, slack):
        self.by_id = {}
        self.redirects_to_sign_in = False  # Slack does this, or serves the page in the file's place
        self._slack = slack

    def add(self, name, data, *, thin):
        file = File(f"F{uuid4().hex[:10].upper()}", name, data, thin)
        self.by_id[file.id] = file
        return file

    def in_message(self, file):
        if file.deleted:
            return {"id": file.id, "mode": "tombstone"}
        if file.thin:
            return {"id": file.id, "mode": "file_access", "file_access": "check_file_info"}
        return self.info(file.id)

    def info(self, file_id):
        if not (file := self.by_id.get(file_id)):
            raise Refusal("file_not_found", file_id)
        if file.deleted:
            raise Refusal("file_deleted", file_id)
        folder = f"http://{self._slack.address}/files-pri/{file.id}"
        return {
            "id": file.id,
            "name": file.name,
            "title": file.name,
            "mimetype": file.mimetype,
            "size": len(file.data),
            "mode": "hosted",
            "is_external": False,
            "file_access": "visible",
            "url_private": f"{folder}/{quote(file.name, safe='')}",
            "url_private_download": f"{folder}/download/{quote(file.name, safe='')}",
        } | file.extra

    def serve(self, request, *, authorised):
        if not authorised:
            if self.redirects_to_sign_in:
                raise web.HTTPFound(f"/?{urlencode({'redir': request.path})}")
            return web.Response(text=SIGN_IN_PAGE, content_type="text/html")
        file = self.by_id.get(request.match_info["file"])
        if not file or file.deleted:
            raise web.HTTPNotFound
        if file.moved_to:
            raise web.HTTPFound(file.moved_to)
        return web.Response(body=file.data, content_type=file.mimetype)
