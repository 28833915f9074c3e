"""Which alerts count as repeats. The texts are made up, in the shapes that common apps post."""

import pytest

from bot.chat.watch_fingerprints import fingerprint

SENTRY = (
    ":red_circle: *KeyError* (https://acme.sentry.io/issues/{}/?referrer=slack&"
    "notification_uuid={})\n```'sku'```\n{}   First Seen: *{}*\nProject: shop    Short ID: {}"
)
NEW = SENTRY.format(5512345678, "a1", "State: *New*", "Just now", "SHOP-1A")
ONGOING = "Events: *1.2k*   Users Affected: *404*   State: *Ongoing*"

REPEATS = [
    (NEW, SENTRY.format(5512345678, "b2", ONGOING, "3\xa0hours ago", "SHOP-1A")),
    ("[FIRING:1] HighLatency api\nValue: B=93.2", "[FIRING:12] HighLatency api\nValue: B=101"),
    ("Failed at 2027-01-01T03:12:07.123Z", "Failed at 2027-01-02T11:00:59+01:00"),
    ("Down since Fri, 31 Jan 2027 11:59 PM", "Down since Sat, 1 Feb 2027 12:04 AM"),
    ("Down since Friday, January 1st at 03:12", "Down since Saturday, January 2nd at 4:00"),
    ("Down for 45s", "Down for 1h5m"),
    ("Down for 1 minute", "Down for 2 hours 5 minutes"),
    ("p99 is 950ms, disk at 91%", "p99 is 1.2s, disk at 97.5%"),
    ("Only 900MB free", "Only 1.5GB free"),
    ("1 event in checkout", "1,204 events in checkout"),
    ("Seen 499 times", "Seen 500 times"),
    ("Count: 403", "Count: 404"),
    ("Order 1041 failed", "Order 99873 failed"),
    ("Job sync-104100 failed", "Job sync-104188 failed"),
    ("Build #812 failed on 3f9a1c2", "Build #813 failed on b77e0d1"),
    ("req 0b7e4c1a-1111-4222-8333-abcdefabcdef", "req ffffffff-aaaa-4bbb-8ccc-000000000001"),
    ("request_id=abc timed out", "request_id=Zq timed out"),
    ("Event ID: E1", "Event ID: E2"),
    ("Incident Q2K8ZP41XW", "Incident Q0A7BB3C9D"),
    ("<Cart object at 0x7f3a2c001d90>", "<Cart object at 0x7f99aa10be00>"),
    ("Login by a@example.com, client 10.0.0.7", "Login by bo.b@example.org, client 10.1.22.9"),
    ("No cart for a@example.com.", "No cart for b@example.com."),
    ("Job ID: a1 failed", "Job ID: 77 failed"),
    ("See https://ci.test/runs/17/job/4", "See https://ci.test/runs/18/job/9"),
    ("Pod api-7d9f8b6c5-x2k4p restarts", "Pod api-5c6b7d8f9d-qwzrt restarts"),
    ("GET https://shop.test/orders/17?t=1 failed", "GET https://shop.test/orders/9001?t=2 failed"),
]
DIFFERENT = [
    (NEW, SENTRY.format(5512349999, "a1", "State: *New*", "Just now", "SHOP-1A")),
    (NEW, NEW.replace("SHOP-1A", "SHOP-1B")),
    (NEW, NEW.replace("*New*", "*Regressed*")),
    ("KeyError: 'sku'", "KeyError: 'price'"),
    ("[FIRING:1] DiskFull", "[RESOLVED] DiskFull"),
    ("/checkout returned 500", "/checkout returned 404"),
    ("Status: 500", "Status: 503"),
    ("status=200 with no body", "status=302 with no body"),
    ("Many 502 errors", "Many 429 errors"),
    ("Error at prices.py:12", "Error at prices.py:40"),
    ("Error at prices.js:12", "Error at prices.js:40"),
    ("Error at prices.js:12:30", "Error at prices.js:40:11"),
    ('File "prices.py", line 12', 'File "prices.py", line 40'),
    ("Worker ended with exit code 137", "Worker ended with exit code 1"),
    ("[Errno 2] in sync", "[Errno 13] in sync"),
    ("Error 0x80070005", "Error 0x80004002"),
    ("db-1 is down", "db-2 is down"),
    ("Worker 3 is down", "Worker 4 is down"),
    ("web01 is down", "web02 is down"),
    ("10.0.0.7:9100 is down", "10.0.0.8:9100 is down"),
    ("Cannot reach localhost:5432", "Cannot reach localhost:6379"),
    ("Cannot reach redis:6379", "Cannot reach redis:6380"),
    ("Slow in us-east-1", "Slow in us-east-2"),
    ("ORA-00942", "ORA-01017"),
    ("CVE-2026-12345", "CVE-2026-54321"),
    ("TS2345 in build", "TS2322 in build"),
    ("Error ID: 1041", "Error ID: 1042"),
    ("/api/v1/cart is slow", "/api/v2/cart is slow"),
    ("Many 4xx", "Many 5xx"),
    ("Pod api-7d9f8b6c5-x2k4p restarts", "Pod web-7d9f8b6c5-x2k4p restarts"),
    ("See https://shop.test/cart", "See https://shop.test/login"),
    ("Job ID: nightly-backup failed", "Job ID: billing-export failed"),
    ("user id missing", "user id duplicated"),
    ("worker@billing.service failed", "worker@search.service failed"),
    ("Denied: app@orders.db.internal", "Denied: app@users.db.internal"),
    ("No heartbeat from 10.0.0.7", "No heartbeat from 10.0.0.8"),
    ("Down: ip=10.0.0.7", "Down: ip=10.0.0.8"),
    ("Triggered https://apm.test/monitors/1041", "Triggered https://apm.test/monitors/1042"),
    ("New (https://apm.test/errors/3f9a1c2e)", "New (https://apm.test/errors/b77e0d1a)"),
    ("Checks failed on PR #512", "Checks failed on PR #513"),
    ("API returned 502 status", "API returned 404 status"),
    ("API returned 520", "API returned 524"),
    ("i-0abc12de34f567890 is down", "i-0fed98cb76a543210 is down"),
    ("Task exited with 137", "Task exited with 1"),
    ("支払いに失敗", "ログインに失敗"),
]


@pytest.mark.parametrize(("first", "second"), REPEATS)
def test_a_repeat_differs_only_in_times_counts_and_ids(first, second):
    assert fingerprint(first) == fingerprint(second)


@pytest.mark.parametrize(("first", "second"), DIFFERENT)
def test_different_alerts_stay_apart(first, second):
    assert fingerprint(first) != fingerprint(second)
