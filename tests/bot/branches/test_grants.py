from bot.branches.grants import permit
from bot.branches.records import HostGrant, SessionBase


def base(url):
    return SessionBase(url=url, commit="0" * 40, git_branch="main", system="", tools=())


class Asked(list):
    def ask_about_host(self, host):
        self.append(host)
        return True


async def test_a_grant_holds_for_its_session_or_for_its_repository_and_no_further(branches):
    here, elsewhere = branches.create(), branches.create()
    here.observer = elsewhere.observer = asked = Asked()
    for host, verdict in [("once", "session"), ("ever", "always"), ("no", "deny")]:
        here.record(HostGrant(host=host, repository="shop", verdict=verdict, by="U1"))
    await here.commit()

    async def verdicts(branch, url):
        return [await permit(branch, base(url), host) for host in ("once", "ever", "no")]

    assert await verdicts(here.in_same_session("a fork"), "shop") == ["allow", "allow", "deny"]
    assert asked == []
    assert await verdicts(elsewhere, "shop") == ["pending", "allow", "pending"]
    assert await verdicts(elsewhere, "blog") == ["pending"] * 3


async def test_with_nobody_to_ask_a_host_is_denied(branches):
    assert await permit(branches.create(), base("shop"), "example.com") == "deny"


async def test_a_grant_for_the_repository_ends_when_every_session_that_gave_it_revokes_it(branches):
    givers, other = [branches.create() for _ in range(2)], branches.create()
    verdicts = []
    for verdict in ("always", "deny"):
        for giver in givers:
            giver.record(HostGrant(host="ever", repository="shop", verdict=verdict, by="U1"))
            await giver.commit()
            verdicts.append(await permit(other, base("shop"), "ever"))
    assert verdicts == ["allow", "allow", "allow", "deny"]
