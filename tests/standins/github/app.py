"""A GitHub App on the stand-in: its registration, JWTs, installations and narrowed tokens."""

import json
import secrets
import time
from base64 import urlsafe_b64decode
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from urllib.parse import parse_qs, urlencode, urlsplit

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from . import shapes
from .replies import Reply, error, invalid, only
from .routes import ROUTES, route
from .world import Thing

APP_ID = 4711
SLUG = "forkbot-acme"
GRANTED = shapes.each("actions checks metadata statuses", "read") | shapes.each(
    "contents issues pull_requests", "write"
)
_NOT_ACCESSIBLE = "Resource not accessible by integration"


@cache
def private_key(name="the App's"):
    """One key for each name, made once in a process."""
    return rsa.generate_private_key(65537, 2048)


def pem_of(key):
    """As GitHub hands a key out."""
    form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(*form, serialization.NoEncryption()).decode()


@dataclass(eq=False)
class Installation(Thing):
    owner: str
    permissions: dict
    repos: list = field(default_factory=list)
    suspended: bool = False


@dataclass(eq=False)
class Token:
    repos: list
    permissions: dict
    expires: float

    @property
    def names(self):
        return [repo.name for repo in self.repos]


class AppStandin:
    """From its making, the stand-in takes the App's logins, and writes under the App's name."""

    def __init__(self, github):
        self.github, self.key = github, private_key()
        github.app, github.git.gate, github.login = self, self._gate, f"{SLUG}[bot]"
        self.pem = pem_of(self.key)
        self.permissions = dict(GRANTED)  # what a new installation gets
        self.installations = {}  # by owner
        self.tokens = {}  # every one that was issued, by its text
        self.jwts = set()
        self.token_seconds = 3600
        self.clock_ahead = 0  # by how many seconds GitHub's clock leads this machine's
        self.registered_at = None  # the path of the form, which names any organisation
        self._codes = set()

    def settings(self):
        return f"{self.github.settings()}app_id = {APP_ID}\n"

    @property
    def env(self):
        return {"GITHUB_APP_KEY": "".join(self.pem.splitlines()[1:-1])}

    # What people do

    def register(self, action, manifest):
        """Take a browser's form, and return the address that the browser is then sent to."""
        address, manifest = urlsplit(action), json.loads(manifest)
        assert action.startswith(f"{self.github.git.url}/")
        assert manifest["url"] and len(manifest["name"]) <= 34
        assert "url" in manifest.get("hook_attributes", {"url": ""}), "a webhook needs an address"
        self.registered_at, self.permissions = address.path, manifest["default_permissions"]
        self._codes.add(code := secrets.token_hex(20))
        query = urlencode({"code": code, "state": parse_qs(address.query)["state"][0]})
        return f"{manifest['redirect_url']}?{query}"

    def install(self, name):
        repo = self.github.repos[name.lower()]
        new = Installation(repo.owner, dict(self.permissions))
        installation = self.installations.setdefault(repo.owner, new)
        installation.repos.append(repo)
        return installation

    def expire_tokens(self):
        for token in self.tokens.values():
            token.expires = 0

    # The hooks of the API and of git

    def accepts(self, scheme, text):
        if text.startswith("ghs_"):
            return self._live(text) is not None
        if scheme.lower() != "bearer" or text.count(".") != 2:
            return False
        self._verify(text)
        self.jwts.add(text)
        return True

    def intercept(self, request, path, body):
        """Answer the App's own routes, and refuse what is beyond a token."""
        text = request.headers.get("Authorization", "").partition(" ")[2]
        handler, permissions = ROUTES.get((request.method, path), (None, ()))
        if handler and handler.__module__ == __name__:
            if path.endswith(("/app", "/installation", "/access_tokens")) != (text in self.jwts):
                raise error(401, "A JSON web token could not be decoded")
            return handler(self, request.match_info, body)
        if text in self.jwts:
            raise error(401, "Bad credentials")
        if token := self._live(text):
            self._enforce(token, request, path, permissions, body)
        return None

    def _enforce(self, token, request, path, permissions, body):
        if path == "/user":
            raise error(403, _NOT_ACCESSIBLE)
        if path == "/graphql":
            needs = ("contents", "pull_requests") if body["query"].startswith("mutation") else ()
            if not all(_holds(token.permissions, name, "write") for name in needs):
                raise Reply(200, {"errors": [{"type": "FORBIDDEN", "message": _NOT_ACCESSIBLE}]})
        elif (repo := self.repository(request.match_info)) not in token.repos:
            if not repo.public:
                raise error(404, "Not Found")
            if request.method != "GET":
                raise error(403, _NOT_ACCESSIBLE)
        elif not any(_holds(token.permissions, *each.split("=")) for each in permissions):
            accepted = {"X-Accepted-GitHub-Permissions": "; ".join(permissions)}
            raise error(403, _NOT_ACCESSIBLE, accepted)
        head = self.github.repos.get((body or {}).get("head_repo", "").lower())
        if head and not (head.public or head in token.repos):
            raise invalid(code="custom", message="not all refs are readable")

    def _gate(self, password, address, body):
        if not (token := self._live(password)):
            return None
        name = "/".join(address.split("/")[1:3]).removesuffix(".git")
        if self.github.repos.get(name.lower()) not in token.repos:
            return 404
        is_upload = address.endswith("/batch") and json.loads(body)["operation"] == "upload"
        level = "write" if is_upload or "git-receive-pack" in address else "read"
        return 200 if _holds(token.permissions, "contents", level) else 403

    def _live(self, text):
        token = self.tokens.get(text)
        return token if token and self.now() < token.expires else None

    def _verify(self, text):
        """Check a JWT without the library that forkbot signs it with."""
        header, claims, signature = (urlsafe_b64decode(f"{part}==") for part in text.split("."))
        claims, signed = json.loads(claims), text.rpartition(".")[0].encode()
        if str(claims["iss"]) != str(APP_ID):
            raise error(404, "Integration not found")
        try:
            self.key.public_key().verify(signature, signed, padding.PKCS1v15(), hashes.SHA256())
        except InvalidSignature:
            raise error(401, "A JSON web token could not be decoded") from None
        assert json.loads(header)["alg"] == "RS256"
        if claims["iat"] > self.now():
            raise error(401, "'Issued at' claim ('iat') must be an Integer in the past")
        if not self.now() < claims["exp"] <= self.now() + 600:
            raise error(401, "'Expiration time' claim ('exp') must be in the next ten minutes")

    def now(self):
        return time.time() + self.clock_ahead

    def repository(self, variables):
        if "id" in variables:
            return only(r for r in self.github.repos.values() if str(r.id) == variables["id"])
        name = f"{variables['owner']}/{variables['repo']}".lower()
        return only(filter(None, [self.github.repos.get(name)]))

    def use_code(self, code):
        self._codes.remove(only({code} & self._codes))


def _holds(permissions, name, level):
    return permissions.get(name) in (level, "write")


def _details(app):
    url = f"{app.github.git.url}/apps/{SLUG}"
    return {
        **shapes.node(APP_ID, url),
        **shapes.each("created_at updated_at", "2026-01-01T00:00:00Z"),
        **shapes.each("name slug", SLUG),
        "owner": shapes.user("acme"),
        "description": None,
        "external_url": url,
        "permissions": app.permissions,
        "events": [],
    }


@route("/app", under="")
def details(app, variables, body):
    return Reply(200, _details(app))


@route("/app-manifests/{code}/conversions", under="", method="POST")
def conversion(app, variables, body):
    app.use_code(variables["code"])
    more = {"client_id": "Iv1.standin", "client_secret": secrets.token_hex(20), "pem": app.pem}
    return Reply(201, _details(app) | more | {"webhook_secret": None})


@route("/users/{username}", under="")
def user(app, variables, body):
    return Reply(200, shapes.account(variables["username"]))


@route("/installation")
def installation(app, variables, body):
    repo = app.repository(variables)
    found = only(each for each in app.installations.values() if repo in each.repos)
    if "repo" in variables and repo.name != f"{variables['owner']}/{variables['repo']}":
        place = f"{app.github.api_url}/repositories/{repo.id}/installation"
        return Reply(301, {"message": "Moved Permanently", "url": place}, {"Location": place})
    url = f"{app.github.git.url}/settings/installations/{found.id}"
    return Reply(
        200,
        {
            **shapes.links(url, "access_tokens repositories"),
            **shapes.times(found),
            **shapes.each("account single_file_name suspended_by", None),
            "id": found.id,
            "html_url": url,
            "app_id": APP_ID,
            "app_slug": SLUG,
            "target_id": 1,
            "target_type": "Organization",
            "repository_selection": "selected",
            "permissions": found.permissions,
            "events": [],
            "suspended_at": found.time if found.suspended else None,
        },
    )


@route("/app/installations/{installation_id}/access_tokens", under="", method="POST")
def access_token(app, variables, body):
    wanted = variables["installation_id"]
    found = only(each for each in app.installations.values() if str(each.id) == wanted)
    if found.suspended:
        raise error(403, "This installation has been suspended")
    permissions = body.get("permissions") or dict(found.permissions)
    if not all(_holds(found.permissions, *pair) for pair in permissions.items()):
        raise error(422, "The permissions requested are not granted to this installation.")
    known = {key: repo for repo in found.repos for key in (repo.id, repo.name.partition("/")[2])}
    keys = [*body.get("repositories", ()), *body.get("repository_ids", ())]
    if not known.keys() >= set(keys):
        raise error(422, "There is at least one repository that is not accessible.")
    repos, expires = [known[key] for key in keys] or found.repos, app.now() + app.token_seconds
    text = f"ghs_{APP_ID}_" + ".".join(secrets.token_urlsafe(60) for _ in range(3))
    app.tokens[text] = Token(repos, permissions, expires)
    end = f"{datetime.fromtimestamp(expires, UTC):%Y-%m-%dT%H:%M:%SZ}"
    return Reply(201, {"token": text, "expires_at": end, "permissions": permissions})
