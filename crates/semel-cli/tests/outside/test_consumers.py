"""The API's description, the metrics, the spans and the webhook, each read by a real consumer."""

import base64
import json
import os
import socket
import subprocess
import sys
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from conftest import TOKEN, until
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from standardwebhooks import Webhook


def test_schemathesis_finds_no_fault(semel):
    semel.serve()
    done = semel.complete(key="a", note="hello")
    semel.send(key="b", do="notify")
    failed = semel.send(key="c", do="fail")
    waiting = semel.send(key="d", do="refund", cents=1, note="")
    approval = until(lambda: semel.call("/v1/approvals")["items"])[0]["id"]
    # Real ids, so that real replies are checked and not only 404s.
    known = {"/v1/activations/": waiting, "/v1/waits/": approval, "/v1/approvals/": approval}
    settings = '[parameters]\nagent = "refunds"\nkey = "d"\ntimeout = 1\n'
    for start, value in known.items():
        settings += (
            f'[[operations]]\ninclude-path-regex = "^{start}"\nparameters = {{ id = "{value}" }}\n'
        )
    settings += '[[operations]]\ninclude-path-regex = "/(context|lineage)$"\n'
    settings += f'parameters = {{ id = "{done["context"]["ctx_id"]}" }}\n'
    (semel.folder / "schemathesis.toml").write_text(settings)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{semel.url}/openapi.json"]
    command += ["-H", f"Authorization: Bearer {TOKEN}", "--seed=1", "--max-examples=25"]
    command += ["--phases=coverage,fuzzing", "--suppress-health-check=all"]
    # These three stay open. And no schema can say which field is an agent's key.
    command += ["--exclude-path-regex=^/v1/(steps|position|settled)$"]
    command += ["--checks=all", "--exclude-checks=positive_data_acceptance"]
    subprocess.run(command, cwd=semel.folder, check=True)
    assert semel.call(f"/v1/activations/{failed}")["summary"]["key"] == "c"


def test_prometheus_scrapes_and_computes_a_quantile(semel):
    (semel.folder / "odd.toml").write_text("name = 'say \"hi\" \\'\nmodel.provider = 'mock'")
    semel.serve("odd.toml")
    semel.send(urllib.parse.quote('say "hi" \\'), key="a")
    for number in range(5):
        semel.complete(key=number, note="hello")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    target = {"targets": [semel.url.removeprefix("http://")]}
    job = {"job_name": "semel", "scrape_interval": "500ms", "static_configs": [target]}
    (semel.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))

    def value(expression):
        url = f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}"
        try:
            with urllib.request.urlopen(url) as response:
                return next(
                    (float(row["value"][1]) for row in json.load(response)["data"]["result"]), None
                )
        except urllib.error.URLError:
            return None

    server = subprocess.Popen(
        [os.environ["PROMETHEUS"], f"--web.listen-address={address}"], cwd=semel.folder
    )
    try:
        until(lambda: value('sum(semel_steps_total{type="completed"})') == 6)
        assert value('semel_steps_total{type="completed",agent=`say "hi" \\`}') == 1
        assert value('semel_effect_duration_seconds_count{agent="refunds"}') == 5
        assert value("sum(semel_tokens_total)") > 0
        assert value("histogram_quantile(0.9, semel_activation_duration_seconds_bucket)") > 0
    finally:
        server.kill()
        server.wait()


def spans_of(semel, receiver, **env):
    receiver.seen.clear()
    semel.serve(OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url, **env)
    # Its second model call fails, so a retry replays the first.
    event = semel.send(key="a", do="peek", note="a private matter")
    until(lambda: semel.call("/v1/status")["failed"])
    semel.call(f"/v1/activations/{event}/retry", {})
    until(lambda: semel.call("/v1/status")["failed"])
    semel.call(f"/v1/activations/{event}/cancel", {})
    semel.stop()
    requests = [ExportTraceServiceRequest.FromString(body) for _, body, _ in receiver.seen]
    scopes = [
        scope for sent in requests for part in sent.resource_spans for scope in part.scope_spans
    ]
    return [span for scope in scopes for span in scope.spans]


def attributes(span):
    return {
        pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes
    }


def test_spans_follow_the_genai_conventions(semel, receiver):
    (semel.folder / "script.toml").write_text('[[rules]]\nreplies = [{ call = "peek" }]')
    agent = semel.folder / "agent.toml"
    agent.write_text(
        agent.read_text().replace(
            "[publish]", '[[tools]]\nname = "peek"\ncommand = ["cat"]\neffect = "read"\n[publish]'
        )
    )
    spans = spans_of(semel, receiver)
    named = lambda start: [span for span in spans if span.name.startswith(start)]
    attempts, chats, [tool] = (
        named("invoke_agent refunds"),
        named("chat"),
        named("execute_tool peek"),
    )
    assert len(attempts) == 2
    assert {span.parent_span_id for span in [*chats, tool]} == {span.span_id for span in attempts}
    paid, failed, replayed, _ = map(attributes, chats)
    assert (paid["gen_ai.operation.name"], paid["gen_ai.provider.name"]) == ("chat", "mock")
    assert paid["gen_ai.usage.input_tokens"] > 0 and paid["semel.replayed"] is False
    assert replayed["semel.replayed"] is True and "gen_ai.usage.input_tokens" not in replayed
    assert failed["error.type"] == "model" and chats[1].status.code == 2
    assert "private matter" not in str(spans)

    spans = spans_of(semel, receiver, OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="true")
    [message] = json.loads(attributes(named("chat")[0])["gen_ai.input.messages"])
    assert "private matter" in message["parts"][0]["content"]


def test_the_webhook_is_signed_and_survives_an_outage_and_a_kill(semel, receiver):
    secret = "whsec_" + base64.b64encode(os.urandom(32)).decode()
    receiver.status = 503
    semel.serve("--webhook", receiver.url, SEMEL_WEBHOOK_SECRET=secret)
    semel.complete(key="a", note="hello")
    semel.send(key="b", do="refund", cents=5, note="")
    semel.send(key="c", do="notify")
    until(lambda: len({headers["webhook-id"] for headers, _, _ in receiver.seen}) == 4)
    semel.process.kill()
    semel.process.communicate()
    receiver.status = 204
    semel.serve("--webhook", receiver.url, SEMEL_WEBHOOK_SECRET=secret)
    until(lambda: sum(status == 204 for _, _, status in receiver.seen) >= 4)

    sent = {
        headers["webhook-id"]: Webhook(secret).verify(body, headers)
        for headers, body, _ in receiver.seen
    }
    data = {announcement["type"]: announcement["data"] for announcement in sent.values()}
    assert len(sent) == 4
    assert data["output"]["output"] == "Noted: hello"
    assert data["approval.requested"]["arguments"]["cents"] == 5
    assert data["effect.unknown"]["tool"] == "notify"
    assert semel.call("/v1/status")["completed"] == len(semel.run("outputs").splitlines()) == 1
