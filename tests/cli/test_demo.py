import re
import signal
import subprocess
from urllib.request import urlopen

from tests.broker import STREAMXML, until
from tests.cli.commands import streamxml, write_events


def last_figures(output):
    header, values = re.findall(r"(events +events/s.*)\n.*\n(.*)", output)[-1]
    return dict(zip(header.split(), values.split(), strict=True))


def test_the_generated_catalogue_is_learned():
    output = streamxml("demo", "--events", 3000, "--metrics-addr", "off").stdout
    assert "generated" in output
    figures = last_figures(output)
    assert figures["events"] == "3,000"
    assert float(figures["P@1"].rstrip("%")) > 50
    assert re.search(r"\*\w+-\w+ \d\.\d\d", output)


def test_a_users_labels_stay_text(tmp_path):
    pets = write_events(tmp_path / "pets", [{"title": "[/b]\x1b[2J", "tags": ["[red]\x07"]}] * 20)
    output = streamxml("demo", pets, "--metrics-addr", "off").stdout
    assert last_figures(output)["events"] == "20"
    assert "[/b]\\x1b[2J" in output
    assert "*[red]\\x07" in output


def test_a_file_without_labels_is_an_error():
    result = streamxml("demo", "-", "--metrics-addr", "off", input="title\na\n", status=3)
    assert "--labels-field" in result.stderr


def test_it_serves_metrics_until_it_is_stopped():
    command = [*STREAMXML, "demo", "--metrics-addr", "127.0.0.1:0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as demo:
        try:
            url = next(m[0] for line in demo.stderr if (m := re.search(r"http\S+/metrics", line)))
            until(lambda: b"streamxml_psprecision_at_k{" in urlopen(url).read(), "quality")
            demo.send_signal(signal.SIGINT)
            output, _ = demo.communicate(timeout=60)
        finally:
            demo.kill()
    assert demo.returncode == 0
    assert "PSP@5" in last_figures(output)


def test_through_kafka(broker):
    cluster = "--bootstrap-servers", broker.address, "--broker-timeout", "60s"
    output = streamxml("demo", "--events", 600, "--metrics-addr", "off", *cluster).stdout
    assert last_figures(output)["events"] == "600"
    predictions = broker.predictions(re.search(r"streamxml-demo-\w+", output)[0])
    assert [prediction["id"] for prediction in predictions] == [f"item-{n}" for n in range(600)]
