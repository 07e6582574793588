"""`ksim snapshot --prometheus`, on loopback. A script stands in for kubectl.

PROMETHEUS_BIN names a folder with `prometheus` and `promtool`, if they are not on the PATH.
"""

import gzip
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import ksim
from ksim.cli import main
from tests.build import deployment, node
from tests.inputs.test_prometheus import NEW, OLD, reply, series

MI, TOKEN = 2**20, "token-canary"
KUBECTL = """#!{python}
import json, sys
if "api-resources" in sys.argv:
    print("nodes v1 false Node\\ndeployments apps/v1 true Deployment")
else:
    print(json.dumps({{"items": [{node} if "nodes.v1." in sys.argv else {web}]}}))
"""


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    (tmp_path / "kubectl").write_text(
        KUBECTL.format(python=sys.executable, node=node("a"), web=deployment("web", 2))
    )
    (tmp_path / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("PROMETHEUS_TOKEN", TOKEN)

    def take(url):
        with pytest.raises(SystemExit) as ended:
            main(["snapshot", "--out", str(tmp_path / "out/now.json.gz"), "--prometheus", url, "--days", "2"])
        return ended.value.code

    return take


def scraped(now):
    """Six hours of one pod at half a core, and three of another. One minute has a peak of memory."""
    for metric in ("container_cpu_usage_seconds_total", "container_memory_working_set_bytes"):
        for pod, hours in ((NEW, 6), (OLD, 3)):
            for container, job, factor in (("main", "a", 1), ("main", "b", 1), ("", "a", 3), ("POD", "a", 2)):
                labels = f'namespace="default",pod="{pod}",container="{container}",job="{job}"'
                for minute in range(hours * 60 + 2):
                    value = minute * 30 if "cpu" in metric else (900 if minute == 62 else 100) * MI
                    yield f"{metric}{{{labels}}} {value * factor} {now - 6 * 3600 + minute * 60}\n"
    yield "# EOF\n"


@pytest.fixture
def prometheus(tmp_path):
    server, tool = (
        shutil.which(name, path=os.environ.get("PROMETHEUS_BIN")) for name in ("prometheus", "promtool")
    )
    if not (server and tool):
        pytest.skip("there is no prometheus and promtool on the PATH or in PROMETHEUS_BIN")
    (tmp_path / "scraped").write_text("".join(scraped(int(time.time()))))
    (tmp_path / "prometheus.yml").touch()
    subprocess.run(
        [tool, "tsdb", "create-blocks-from", "openmetrics", "scraped", "data"], cwd=tmp_path, check=True
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    # The limit is far under what a day takes, so the ranges must be cut.
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--query.max-samples=100"]
    with subprocess.Popen([server, f"--web.listen-address={address}", *flags], cwd=tmp_path) as process:
        try:
            for _ in range(600):
                with (
                    suppress(OSError),
                    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                        f"http://{address}/-/ready"
                    ),
                ):
                    break
                time.sleep(0.1)
            yield f"http://{address}"
        finally:
            process.terminate()


def test_use_comes_whole_from_a_real_prometheus_that_takes_only_small_queries(prometheus, snapshot, tmp_path):
    assert snapshot(prometheus) == 0

    loaded = ksim.load(tmp_path / "out")
    (use,) = loaded.usage
    assert [use.cpu_total.value(hours * 3600) for hours in (1, 2, 4, 5)] == pytest.approx(
        [1000, 1000, 500, 500]
    )
    assert use.memory.bounds == (100 * MI, 900 * MI)
    longest = max(use.pods["cpu"], key=lambda pod: len(pod.times)).times
    assert set(longest[1:] - longest[:-1]) == {300}
    assert len(longest) >= 6 * 12 - 1
    assert any("only 0.2 days" in warning for warning in loaded.warnings)


@pytest.fixture
def server():
    """Answers every request with `server.answer`, and notes each one's path and token."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            running.asked.append((self.path, self.headers["Authorization"]))
            status, body = running.answer
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.asked, running.url = [], f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()


def test_the_token_is_sent_and_never_saved_or_shown(server, snapshot, tmp_path, capsys):
    server.answer = 200, reply(series(NEW, [1]))

    assert snapshot(server.url) == 0

    assert {token for _, token in server.asked} == {f"Bearer {TOKEN}"}
    saved = [gzip.decompress(path.read_bytes()).decode() for path in (tmp_path / "out").iterdir()]
    assert len(saved) == 3
    assert TOKEN not in "".join((*saved, *capsys.readouterr()))


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((401, "no"), "Put a token that it takes in PROMETHEUS_TOKEN"),
        ((302, ""), "with status 302, is not that of Prometheus' API"),
        ((200, "<html>"), "is not that of Prometheus' API"),
        ((200, reply()), "must scrape the kubelets' cAdvisor"),
        ((422, json.dumps({"errorType": "execution", "error": "too many samples"})), "too many samples"),
    ],
)
def test_a_bad_answer_is_explained_and_nothing_is_written(
    server, snapshot, tmp_path, capsys, answer, message
):
    server.answer = answer

    assert snapshot(server.url) == 2

    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
    assert all(path.startswith("/api/v1/query_range?") for path, _ in server.asked)


def test_a_password_in_the_address_is_refused_and_not_repeated(server, snapshot, capsys):
    assert snapshot(server.url.replace("//", "//me:hunter2@")) == 2

    assert "hunter2" not in capsys.readouterr().err
    assert server.asked == []


def test_a_token_goes_over_plain_http_to_no_other_host(snapshot, monkeypatch, capsys):
    def refuse(*_, **__):
        pytest.fail("it tried to connect")

    for way in ("socket", "getaddrinfo"):
        monkeypatch.setattr(socket, way, refuse)

    for host in ("prometheus.invalid", "localhost.invalid", "192.0.2.1"):
        assert snapshot(f"http://{host}:9090") == 2
        assert "would send PROMETHEUS_TOKEN in the clear" in capsys.readouterr().err
