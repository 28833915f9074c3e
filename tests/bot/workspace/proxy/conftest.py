import shutil

import pytest

from tests.bot.workspace.configured import configured
from tests.bot.workspace.proxy.servers import Site, make_certificate

__all__ = ["configured"]


@pytest.fixture
def serve():
    sites = []

    def serve(certificate=None):
        sites.append(Site(certificate))
        return sites[-1]

    yield serve
    for site in sites:
        site.stop()


@pytest.fixture
def site(serve):
    return serve()


@pytest.fixture
def certificate(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    return make_certificate(tmp_path / "authority.pem")
