"""The alert rules, the systemd unit and the completions, each read by the program that it is for."""

import json
import re
import subprocess
from pathlib import Path

import servers
from binaries import BIN, fetch

PACKAGING = Path(__file__).parents[2] / "packaging"
ALERTS = PACKAGING / "alerts.yml"


def output(program, *args):
    done = subprocess.run([servers.program(program), *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_alerts_are_valid_and_use_metrics_that_exist(open_lake, disk, serve):
    output("promtool", "check", "rules", ALERTS)
    disk.write("data/a.parquet", k=["a"])
    daemon = serve("--data", disk.url("data"), "--index", disk.url("index"), "--key-column", "k")
    scraped = daemon.get("/metrics").body + fetch(f"{open_lake().url['query']}/metrics").body
    served = set(re.findall(r"# TYPE (\w+)", scraped.decode()))
    assert set(re.findall(r"\b(?:needled?|siglake)_\w+", ALERTS.read_text())) - served == set()


def test_an_alert_fires_for_failing_lookups_and_not_for_bad_requests(tmp_path):
    def series(instance, status):
        return {"series": f'needled_requests_total{{instance="{instance}",status="{status}"}}', "values": "0+60x30"}

    summary = "Over 1% of lookups fail on a. needled_errors_total has the codes."
    fired = {"exp_labels": {"instance": "a", "severity": "critical"}, "exp_annotations": {"summary": summary}}
    case = {
        "interval": "1m",
        "input_series": [series("a", 200), series("a", 500), series("b", 200), series("b", 400)],
        "alert_rule_test": [{"eval_time": "20m", "alertname": "NeedleLookupsFail", "exp_alerts": [fired]}],
    }
    (tmp_path / "case.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [case]}))
    output("promtool", "test", "rules", tmp_path / "case.yml")


def test_systemd_finds_nothing_wrong_with_the_unit(tmp_path):
    unit = tmp_path / "needled.service"
    unit.write_text((PACKAGING / unit.name).read_text().replace("/usr/local/bin", str(BIN)))
    assert output("systemd-analyze", "verify", unit) == ""


def test_bash_completes_commands_and_flags(needle):
    def completed(program, word, *flags):
        script = needle.run("completions", "bash", *flags).stdout
        press_tab = f'COMP_WORDS=({program} {word}) COMP_CWORD=1; _{program} {program} {word}; echo "${{COMPREPLY[@]}}"'
        return subprocess.run(["bash"], input=f"{script}\n{press_tab}", capture_output=True, text=True).stdout.split()

    assert completed("needle", "opt") == ["optimize"]
    assert completed("needled", "--tls", "--daemon") == ["--tls-cert", "--tls-key"]
