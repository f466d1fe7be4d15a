"""What only GCS has: generations, tokens, one write a second, and resumable uploads."""

import dataclasses
import json
import os

import pytest

from credential_servers import GoogleTokenEndpoint, as_json
from engine_driver import ENDLESS_TIMEOUT, SHORT_TIMEOUT, connect_fixture, failed  # noqa: F401
from engines import on_engines
from fleets import holder_on, waiters_on
from harness import wait_until
from servers_gcs import Gcs
from servers_s3 import Proxy

PIECE_SIZE = Gcs.piece_size
on_gcs = on_engines(Gcs)


def gcs_error(status, reason, message="As told."):
    return as_json(status, error={"message": message, "errors": [{"reason": reason}]})


THROTTLED = gcs_error(429, "rateLimitExceeded")


@pytest.fixture
def proxy(host, engine):
    return Proxy(host, engine)


@pytest.fixture
def mock(host):
    """`intercept` must answer every request."""
    mock = Proxy(host, None)
    mock.settings += ["fleet.url=gs://bucket", *GoogleTokenEndpoint(host).settings]
    return mock


# ---- Settings and refusals ----


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("url=gs://id:hunter2@bucket", "fleet.credentials_file"),
        ("url=gs://localhost:9/bucket", "gs://BUCKET/PREFIX"),
        ("url=gs://bucket/a/../b", "'..'"),
        ("endpoint=localhost:9", "https://"),
        ("sse_kms_key=k", "only for s3://"),
    ],
)
def test_a_bad_setting_is_explained_and_not_echoed(connect, mock, setting, words):
    opened = connect(*mock.settings, f"fleet.{setting}").opened
    assert "hunter2" not in failed(opened, "invalid", words)


@pytest.mark.parametrize(
    ("response", "status", "words"),
    [
        (gcs_error(401, "authError", "Bad token ya29.hunter2"), "denied", "credentials"),
        (gcs_error(403, "forbidden"), "denied", "roles/storage.objectUser"),
        ((403, {}, b"fleet@project lacks\naccess"), "denied", "fleet@project lacks access"),
        ((404, {}, b"The specified bucket does not exist."), "invalid", "no bucket"),
        (gcs_error(400, "invalid"), "protocol", "As told."),
        ((413, {}, b"<html>"), "limit", "proxy"),
        ((404, {}, b"<html>"), "protocol", "not answer like GCS"),
        ((302, {"Location": "/elsewhere"}, b""), "invalid", "not followed"),
    ],
)
def test_refusals_say_what_to_do(connect, mock, response, status, words):
    mock.intercept = lambda _: response
    driver = connect(*mock.settings)
    for line in (driver.try_read(), driver.write(expected="7"), driver.ask("find a")):
        assert "hunter2" not in failed(line, status, words)


@on_gcs
def test_a_missing_bucket(connect, engine):
    driver = connect(*engine.settings, "fleet.url=gs://absent")
    for line in (driver.write(expected=""), driver.ask("find a"), driver.put("a", b"x")):
        failed(line, "invalid", "no bucket")


@on_gcs
def test_a_prefix_may_hold_what_urls_and_json_quote(connect, engine):
    prefix = 'a b&c=é/"x"\\'
    driver = connect(*engine.settings, f"fleet.url=gs://{engine.bucket}/{prefix}")
    assert driver.write() == "ok"
    assert engine.names() == [f"{prefix}/cell/a"]
    assert driver.read().data == b"x" and driver.find("") == {"a"}


@on_gcs
def test_a_token_is_kept_until_it_is_refused(connect, host, engine):
    driver = connect(*engine.settings)
    assert driver.write() == "ok" and driver.read().data == b"x"
    assert len(engine.tokens.issued) == 1
    engine.tokens.revoke_all()
    assert driver.read().data == b"x"
    assert len(engine.tokens.issued) == 2
    stranger = connect(*engine.settings, *GoogleTokenEndpoint(host).settings)
    assert "hunter2" not in failed(stranger.try_read(), "denied", "refuses the credentials")


# ---- Cells ----


@on_gcs
def test_the_emulator_itself_enforces_generations(connect, engine):
    settings = engine.settings_for(f"http://{engine.emulator.authority}")
    racers = [connect(*settings) for _ in range(6)]
    expected = ""
    for _ in range(2):
        for racer in racers:
            racer.start_write("a", b"same", expected)
        assert sorted(racer.answer() for racer in racers) == ["conflict"] * 5 + ["ok"]
        expected = racers[0].read().version
    for false in ("0", "made-up", "9" * 30, str(int(expected) + 1)):
        assert racers[0].write("a", expected=false) == "conflict"
    assert racers[0].write("absent", expected="0") == "conflict"
    described = json.loads(engine.request("GET", engine.target_of("fleet/cell/a")))
    assert (described["generation"], described["cacheControl"]) == (expected, "no-store")


@on_gcs
def test_a_host_paces_its_own_writes(connect, engine):
    driver = connect(*engine.settings)
    assert driver.ask("interval") == "ok 1000"
    assert driver.write(expected="") == "ok"
    assert driver.write("a", b"second", driver.read().version) == "ok"
    assert driver.ask("forget a") == "ok"
    assert (driver.requests(), engine.throttled()) == (4, 0)
    wait_until(lambda: driver.write("b", hint=True) == "conflict", "a hint is not worth the wait")
    assert engine.throttled() == 0


@on_gcs
def test_waiting_for_another_hosts_write_is_no_timeout(connect, engine):
    first, second = connect(*engine.settings), connect(*engine.settings, SHORT_TIMEOUT)

    def writes_after_429():
        before = engine.throttled()
        assert first.write("a", b"first") == "ok"
        return second.write("a", b"second") == "ok" and engine.throttled() > before

    wait_until(writes_after_429, "a throttled write succeeds")
    assert first.read().data == b"second"


def test_a_throttled_write_ends(connect, mock):
    mock.intercept = lambda _: THROTTLED
    driver = connect(*mock.settings, ENDLESS_TIMEOUT)
    assert (driver.write(hint=True), driver.requests()) == ("conflict", 1)
    driver.start_write()
    wait_until(lambda: len(mock.requests) > 2, "it tries again")
    driver.stop()
    failed(driver.answer(), "unavailable", "stopping")
    driver = connect(*mock.settings, SHORT_TIMEOUT)
    wait_until(lambda: "429" in failed(driver.write(), "unavailable"), "it names the throttling")


@on_gcs
def test_a_throttled_write_of_a_stale_version_is_a_conflict(connect, proxy):
    driver = connect(*proxy.settings)
    assert driver.write() == "ok"
    assert driver.write(expected="7") == "conflict"
    proxy.intercept = lambda r: proxy.forward(r) if r.method == "GET" else THROTTLED
    assert driver.write(expected="7") == driver.write(expected="") == "conflict"


@on_gcs
def test_a_write_whose_answer_is_lost_still_wins(connect, engine, proxy):
    driver = connect(*proxy.settings)

    def lose_answer(request):
        proxy.intercept = proxy.forward
        proxy.forward(request)

    for data, outcome in ((b"first", "ok"), (b"another", "conflict")):
        proxy.intercept = lose_answer
        assert driver.write("a", data, expected="") == outcome
    assert engine.get_cell("a") == b"first"


@on_gcs
def test_two_daemons_share_a_compile(fleet):
    a, b = fleet.join(), fleet.join()
    assert a.stats()["fleet"]["leases"] is True
    holder = holder_on(a)
    waiters = waiters_on(b, 2)
    assert holder.ask("publish code") == "ok"
    assert [waiter.read_line() for waiter in waiters] == ["hit code 4"] * 2


# ---- Resumable uploads ----


@on_gcs
@pytest.mark.parametrize("trouble", ["lost answer", "503", "half kept"])
def test_each_piece_of_an_upload_survives(connect, engine, proxy, trouble):
    driver, data, seen = connect(*proxy.settings), os.urandom(3 * PIECE_SIZE), set()

    def fail_once(request):
        span = request.headers.get("content-range")
        if span is None or span in seen:
            return proxy.forward(request)
        seen.add(span)
        first, half = int(span.split()[1].split("-")[0]), request.body[: PIECE_SIZE // 2]
        if trouble == "half kept":
            span = f"bytes {first}-{first + len(half) - 1}/{len(data)}"
            headers = request.headers | {"content-range": span, "content-length": len(half)}
            return proxy.forward(dataclasses.replace(request, headers=headers, body=half))
        return (503, {}, b"") if trouble == "503" else proxy.forward(request) and None

    proxy.intercept = fail_once
    assert driver.put("a", data) == "ok"
    assert engine.get("fleet/blob/a") == data and engine.uploads() == []
    assert len(seen) == (6 if trouble == "half kept" else 3)


@on_gcs
@pytest.mark.parametrize(
    ("response", "status", "words"),
    [
        ((308, {}, b""), "protocol", "does not keep"),
        ((308, {"Range": f"bytes=0-{9 * PIECE_SIZE}"}, b""), "protocol", "does not keep"),
        ((200, {}, b"{}"), "protocol", "not answer like GCS"),
        (gcs_error(410, "gone"), "unavailable", "lost an upload"),
        ((413, {}, b""), "limit", "8 MiB"),
    ],
)
def test_a_failed_upload_is_cancelled(connect, engine, proxy, response, status, words):
    proxy.intercept = lambda r: response if r.method == "PUT" else proxy.forward(r)
    failed(connect(*proxy.settings).put("a", bytes(PIECE_SIZE + 1)), status, words)
    wait_until(lambda: engine.names() == engine.uploads() == [], "the upload is cancelled")
