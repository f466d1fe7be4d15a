"""Trouble with one object, or with one kind of request, is no outage."""

import json
import threading

import pytest

from disks import MIB, Faults
from engines import on_engines
from fleets import (
    MEDIUM_TIMEOUT,
    SHORT_TIMEOUT,
    doctor_on,
    entry_id,
    holder_on,
    publish_on,
    settle,
    wait_for_fleet,
    waiters_on,
    worker_on,
)
from harness import wait_until
from servers_s3 import Minio, Proxy, s3_error
from wire import Wire, content_of, key_of

on_s3 = on_engines(Minio)
NO_USERS = "no users"


@pytest.fixture
def proxy(host, fleet):
    return Proxy(host, fleet.engine)


def answer_instead(proxy, matches, answer):
    proxy.intercept = lambda request: (answer if matches(request) else proxy.forward)(request)


def outages(*daemons):
    return sum(daemon.stats()["fleet"]["outages"] for daemon in daemons)


@on_s3
@pytest.mark.parametrize(
    ("refusal", "words"), [((403, "AccessDenied"), "multipart"), ((413, "TooLarge"), "413")]
)
def test_refused_upload_costs_no_other_entry(fleet, proxy, refusal, words):
    a, b = fleet.join(via=proxy), fleet.join()
    with Wire(b.socket) as client:
        for number in range(50):
            client.put(key_of(number), b"%d" % number, durable=False)
    settle(b)
    answer_instead(proxy, lambda request: "upload" in request.target, lambda _: s3_error(*refusal))
    with Wire(a.socket) as client:
        client.put(key_of("large"), content_of(1, 9 * MIB))
        a.wait_for_log("the fleet works, but a request has failed")
        assert all(client.get(key_of(number)) == b"%d" % number for number in range(50))
    assert words in a.json("stats")["fleet"]["failure"]
    holder_on(a).ask("publish small")
    a.wait_for(fleet_uploads=1)
    assert outages(a) == 0


@on_s3
def test_key_whose_slot_is_refused_compiles_here_and_explain_says_why(fleet, proxy):
    a, b = fleet.join(via=proxy), fleet.join()
    key = publish_on(b, "code")
    publish_on(b, "more", "other")
    answer_instead(proxy, lambda r: key in r.target, lambda _: s3_error(403, "AccessDenied"))
    holder_on(a)
    assert "refused a request for this key" in a.cli("explain").stdout
    assert worker_on(a, "other").ask("fetch") == "hit more 4"
    assert outages(a) == 0


@on_s3
def test_waiter_outlasts_polls_that_stall(fleet, proxy):
    a, b = fleet.join(), fleet.join(MEDIUM_TIMEOUT, via=proxy)
    holder = holder_on(a)
    [waiter] = waiters_on(b, 1)
    answer_instead(proxy, lambda request: holder.key in request.target, proxy.stall)
    wait_until(lambda: b.stats()["fleet"]["failure"], "a poll and its second try have failed")
    proxy.intercept = proxy.forward
    holder.ask("publish code")
    assert waiter.read_line() == "hit code 4"
    assert outages(b) == 0


@on_s3
def test_upload_that_ends_slowly_keeps_its_lease(fleet, proxy):
    a = fleet.join("fleet.timeout=2s", "lease.ttl=4s", via=proxy)
    holder, finished = holder_on(a), threading.Event()
    b = fleet.join()
    waiters_on(b, 1)

    def finish_late(request):
        finished.wait()
        return proxy.forward(request)

    def renewals():
        return sum(r.method == "PUT" and "/keys/" in r.target for r in proxy.requests)

    answer_instead(proxy, lambda r: r.method == "POST" and "uploadId" in r.target, finish_late)
    with Wire(a.socket) as client:
        client.put(bytes.fromhex(holder.key), content_of(1, 9 * MIB))
    # Four renewals take longer than the ttl, and than two timeouts.
    before = renewals()
    wait_until(lambda: renewals() >= before + 4, "it has renewed its lease")
    finished.set()
    b.wait_for(hits=1, leases=0)
    assert (a.stats()["fleet"]["failure"], outages(a)) == (None, 0)


@on_s3
def test_server_that_freezes_once_it_has_an_upload_is_not_waited_for(fleet, proxy):
    a = fleet.join(SHORT_TIMEOUT, "lease.ttl=2s", via=proxy)

    def freeze(_request):
        proxy.intercept = proxy.stall
        return proxy.stall()

    answer_instead(proxy, lambda request: "/blob/" in request.target, freeze)
    with Wire(a.socket) as client:
        client.put(key_of(1), content_of(1, 2 * MIB))
    # The engine alone would wait for five minutes, which is longer than this does.
    wait_for_fleet(a, up=False, owing=1)


@on_s3
@pytest.mark.parametrize("answer", [(429, "TooManyRequests"), (403, "AccessDenied"), None])
def test_hint_that_cannot_be_written_costs_nothing(host, fleet, proxy, answer):
    a, key = fleet.join(SHORT_TIMEOUT if answer is None else MEDIUM_TIMEOUT, via=proxy), "ab" * 32
    answer_instead(
        proxy,
        lambda request: request.method == "PUT" and "/routines/" in request.target,
        (lambda _: s3_error(*answer)) if answer else proxy.stall,
    )
    job = [host.build.cli, "exec", "--key", key, "--output=out", "--", "touch", "out"]
    assert "fleet" not in a.cli("run", "--quiet", "--", *job).stderr
    assert any(r.method == "PUT" and "/routines/" in r.target for r in proxy.requests)
    a.expect(fleet_uploads=1)
    assert (a.stats()["fleet"]["failure"], outages(a)) == (None, 0)


@on_s3
@pytest.mark.parametrize("how", ["replace", "rm"])
def test_old_entry_goes_though_its_replacement_leaves_the_store_in_mid_upload(
    host, fleet, proxy, how
):
    a, removed = fleet.join(via=proxy), threading.Event()
    key = publish_on(a, "bad")

    def hold(request):
        removed.wait()
        return proxy.forward(request)

    answer_instead(proxy, lambda request: "partNumber" in request.target, hold)
    # More than the parts that are in flight at once, so that the rest is read later.
    a.cli("put", "--replace", key, host.write("in", content_of(1, 48 * MIB)))
    wait_until(lambda: any("partNumber" in r.target for r in proxy.requests), "it uploads")
    if how == "rm":
        a.cli("rm", key)
    else:
        seen = entry_id(a, key)
        with Wire(a.socket) as client:
            assert client.put(bytes.fromhex(key), b"good", replaces=seen)
    wait_until(lambda: a.json("stats")["daemon"]["store_used_bytes"] < MIB, "its chunks have gone")
    removed.set()
    settle(a)
    for daemon in a, fleet.join():
        assert worker_on(daemon).ask("lookup") == ("miss" if how == "rm" else "hit good 4")
    a.expect(fleet_uploads_dropped=1)


# ---- Joining ----


@on_s3
def test_server_that_refuses_true_conditions_shares_entries_and_not_leases(fleet, proxy):
    refuse = s3_error(412, "PreconditionFailed")
    answer_instead(proxy, lambda request: "if-match" in request.headers, lambda _: refuse)
    a = fleet.join(via=proxy)
    a.wait_for_log("refuses a conditional write whose condition is true")
    [finding] = doctor_on(a)
    assert finding["state"] == "warning" and "without leases" in json.dumps(finding)
    publish_on(a, "code")
    assert worker_on(fleet.join(via=proxy)).ask("fetch") == "hit code 4"


def test_read_only_host_with_a_fleet_that_nobody_writes_is_warned(fleet):
    _, warning = doctor_on(fleet.join("fleet.read_only=yes"))
    assert warning["text"] == "no host has written to this fleet"
    fleet.join()
    assert [finding["state"] for finding in doctor_on(fleet.join("fleet.read_only=yes"))] == ["ok"]


def test_full_engine_still_serves_its_entries_and_is_a_problem_for_doctor(host, fleet):
    publish_on(fleet.join(), "code")
    fleet.engine.command("CONFIG", "SET", "maxmemory", "1")
    a = fleet.join(SHORT_TIMEOUT)
    a.wait_for_log("the fleet refuses writes, so this host only downloads")
    wait_until(lambda: worker_on(a).ask("lookup") == "hit code 4", "it has the entry")
    [finding] = doctor_on(a, status=1)
    assert "refuses writes" in finding["text"] and "memory" in finding["text"]
    job = [host.build.cli, "exec", "--key", "ab" * 32, "--output=out", "--", "touch", "out"]
    assert "memory" in a.cli("run", "--quiet", "--upload-wait=1h", "--", *job).stderr

    fleet.engine.command("CONFIG", "SET", "maxmemory", "0")
    a.wait_for(fleet_uploads=1)
    wait_for_fleet(a, write_refusal=None, leases=True)


@on_s3
@pytest.mark.parametrize(
    ("method", "answer", "words"),
    [
        ("PUT", s3_error(403, "AccessDenied"), "could not be uploaded"),
        (
            "GET",
            s3_error(404, "NoSuchKey"),
            "could not be downloaded: the engine evicted it at once",
        ),
        ("GET", (200, {}, bytes(MIB)), "could not be downloaded: other bytes came back"),
        ("DELETE", s3_error(403, "AccessDenied"), "could not be removed"),
    ],
    ids=["no upload", "lost", "changed", "no removal"],
)
def test_doctor_finds_an_engine_that_does_not_return_entries(fleet, proxy, method, answer, words):
    a = fleet.join(via=proxy)
    answer_instead(proxy, lambda r: r.method == method and "/blob/" in r.target, lambda _: answer)
    [finding] = doctor_on(a, status=1)
    assert finding["state"] == "problem" and words in json.dumps(finding)


# ---- The user's name ----


def test_upload_outlasts_an_outage_of_the_directory_of_users(host, plain_build, fleet):
    faults, b = Faults(host, plain_build), fleet.join()
    faults.order(NO_USERS)
    a = fleet.join(env=faults.env)
    holder_on(a).ask("publish code")
    a.wait_for_log("cannot look up the name of uid")
    assert a.stats()["fleet"]["owing"] == 1
    faults.clear()
    settle(a)
    assert worker_on(b).ask("fetch") == "hit code 4"

    # A name that was found once stays in use.
    faults.order(NO_USERS)
    publish_on(a, "more", "other")
    assert worker_on(b, "other").ask("fetch") == "hit more 4"
    assert outages(a) == 0


def test_saved_outbox_needs_no_directory_of_users(host, plain_build, fleet):
    faults = Faults(host, plain_build)
    a = fleet.join(SHORT_TIMEOUT, env=faults.env)
    holder = holder_on(a)
    fleet.engine.stop()
    holder.ask("publish code")
    a.stop()
    fleet.engine.start()
    faults.order(NO_USERS)
    a.start(env=faults.env)
    settle(a)
    assert worker_on(fleet.join()).ask("lookup") == "hit code 4"
