import contextlib
import re
import threading

import kubernetes_validate
import pytest
import yaml

from tests.end_to_end.operations.kubernetes import Pod, helm, render, variables_of
from tests.support.api import Api
from tests.support.fixtures import or_skip
from tests.support.installation import CHECKOUT, LOOPBACK_SETTINGS
from tests.support.network.receiver import respond
from tests.support.processes import free_port
from webhooks_admin.settings import parse_settings
from webhooks_admin.web.server.processes import _KILL_AFTER

LEAST = {"image": {"repository": "registry.test/webhooks-admin", "tag": "1"}, "secret": {"name": "webhooks"}}
EVERYTHING = LEAST | {
    "ingress": {"enabled": True, "host": "a.test", "className": "c", "tlsSecretName": "t", "annotations": {"a": "b"}},
    "serviceMonitor": {"enabled": True, "apiKeySecret": {"name": "key"}, "labels": {"release": "prometheus"}},
    "service": {"annotations": {"a": "b"}},
    "imagePullSecrets": [{"name": "registry"}],
    "serviceAccountName": "webhooks",
    "podLabels": {"team": "payments", "app.kubernetes.io/component": "would break the selectors"},
    "podAnnotations": {"a": "b"},
    "nodeSelector": {"pool": "egress"},
    "tolerations": [{"key": "egress", "operator": "Exists"}],
    "affinity": {"podAntiAffinity": {}},
    "extraEnv": [{"name": "TZ", "value": "UTC"}],
    "extraVolumes": [{"name": "ca", "configMap": {"name": "ca"}}],
    "extraVolumeMounts": [{"name": "ca", "mountPath": "/ca"}],
}
WORKLOADS = [("Job", "migration"), ("Deployment", "web"), ("Deployment", "worker")]


@pytest.fixture(autouse=True, scope="module")
def needs_helm():
    or_skip(lambda: helm("lint", values=LEAST))


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


def values_in_the_manual():
    return yaml.safe_load(re.search(r"```yaml\n(.*?)```", (CHECKOUT / "docs/kubernetes.md").read_text(), re.DOTALL)[1])


@pytest.mark.parametrize("values", [LEAST, EVERYTHING, values_in_the_manual()], ids=["least", "everything", "manual"])
def test_the_chart_passes_lint_and_renders_valid_objects(values):
    linted = helm("lint", "--strict", values=values)
    assert linted.returncode == 0, linted.stdout + linted.stderr

    objects = render(values, release="x" * 53)

    assert {kind for kind, _ in objects} >= {"Job", "Deployment", "Service"}
    for kind, setting in [("Ingress", "ingress"), ("ServiceMonitor", "serviceMonitor")]:
        assert ((kind, "web") in objects) == (setting in values)
    for one in objects.values():
        assert len(one["metadata"]["name"]) <= 63
        if one["kind"] != "ServiceMonitor":  # Its schema is not part of Kubernetes.
            kubernetes_validate.validate(one, kubernetes_validate.latest_version(), strict=True)
    for workload in WORKLOADS:
        variables = variables_of(pod_of(objects[workload])["containers"][0])
        parse_settings({}, {name: value for name, value in variables.items() if not name.endswith("_FILE")})


def test_requests_and_scrapes_reach_the_web_pods_and_no_others():
    objects = render(EVERYTHING)
    service, monitor = objects["Service", "web"], objects["ServiceMonitor", "web"]["spec"]

    def selected(selector):
        return [
            one
            for one in WORKLOADS
            if selector.items() <= objects[one]["spec"]["template"]["metadata"]["labels"].items()
        ]

    assert selected(service["spec"]["selector"]) == [("Deployment", "web")]
    for workload in WORKLOADS[1:]:
        assert selected(objects[workload]["spec"]["selector"]["matchLabels"]) == [workload]
    (port,) = service["spec"]["ports"]
    (path,) = objects["Ingress", "web"]["spec"]["rules"][0]["http"]["paths"]
    assert path["backend"]["service"] == {"name": service["metadata"]["name"], "port": {"name": port["name"]}}
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] == port["name"]
    job = service["metadata"]["labels"][monitor["jobLabel"]]
    assert f'up{{job="{job}"}}' in (CHECKOUT / "deploy/alerts.yml").read_text()


def test_the_migration_comes_first_and_pods_get_time_to_stop():
    migration, web, worker = map(render(LEAST).get, WORKLOADS)
    assert migration["metadata"]["annotations"]["helm.sh/hook"] == "pre-install,pre-upgrade"
    _, pause = pod_of(web)["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    assert pod_of(web)["terminationGracePeriodSeconds"] > int(pause) + _KILL_AFTER
    assert pod_of(worker)["terminationGracePeriodSeconds"] > parse_settings({}, {}).longest_claim.total_seconds()


def test_settings_of_any_yaml_type_arrive_as_they_were_written():
    name = 'A "$(WEBHOOKS_SECRET_KEY_FILE)" $$ {b}: #c'
    settings = {
        "app_name": name,
        "max_payload_bytes": 2097152,
        "retry_jitter": 0.25,
        "guard": False,
        "max_redirects": 0,
    }
    settings |= {"retry_schedule": [5, "1h", 1000000], "user_agent": None}
    worker = render(EVERYTHING | {"settings": settings})["Deployment", "worker"]

    variables = variables_of(pod_of(worker)["containers"][0])

    assert {key.removeprefix("WEBHOOKS_").lower(): value for key, value in variables.items() if "FILE" not in key} == {
        "app_name": name,
        "max_payload_bytes": "2097152",
        "retry_jitter": "0.25",
        "guard": "false",
        "max_redirects": "0",
        "retry_schedule": "5, 1h, 1000000",
        "log_format": "json",
        "public_url": "https://a.test",
        "worker_listen": "0.0.0.0:6544",
        "tz": "UTC",
    }


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        ({"image": {"tag": "1"}}, "Set image.repository"),
        ({"image": {"repository": "r", "tag": 1.10}}, "tag"),
        ({"secret": {}}, "Set secret.name"),
        ({"secret": {"name": "s", "keys": {"queue_url": None}}}, "queue_url"),
        ({"settings": {"secret_key": "hunter2"}}, "It belongs in the Secret"),
        ({"settings": {"worker_listen": "*:1"}}, "worker.probePort"),
        ({"ingress": {"enabled": True}}, "Set ingress.host"),
        ({"serviceMonitor": {"enabled": True}}, "needs an API key"),
        ({"workers": {"replicas": 3}}, "workers"),
    ],
)
def test_wrong_values_are_refused_with_their_name(values, advice):
    done = helm("template", values=LEAST | values)
    assert done.returncode
    assert advice in done.stderr
    assert "hunter2" not in done.stderr


def test_the_rendered_pods_migrate_deliver_and_stop_without_root_or_a_writable_root(
    postgres, redis_server, receiver, tmp_path
):
    settings = {**LOOPBACK_SETTINGS, "total_timeout": 60}
    secret = {"database_url": postgres.new_database(), "queue_url": redis_server.new_database()}
    secret["the-key"] = settings.pop("secret_key") + "\n"
    objects = render(
        LEAST
        | {
            "secret": {"name": "webhooks", "keys": {"secret_key": "the-key"}},
            "settings": settings | {"max_payload_bytes": 4 << 20},
            "ingress": {"enabled": True, "host": "webhooks.test"},
            "serviceMonitor": EVERYTHING["serviceMonitor"],
            "listenHost": "127.0.0.1",
            "web": {"port": free_port(), "preStopSeconds": 0},
            "worker": {"probePort": free_port(), "processes": 2},
        }
    )
    migration, web, worker = or_skip(
        lambda: [Pod(objects[one], {"webhooks": secret}, tmp_path / one[1]) for one in WORKLOADS]
    )
    for pod in (migration, web, worker):
        assert pod.execute("id", "-u").stdout == "10001\n"
        assert "Read-only file system" in pod.execute("touch", "file").stderr

    with contextlib.ExitStack() as running:
        running.callback(migration.start().kill)
        assert migration.process.wait(120) == 0, migration.process.log
        for pod in (web, worker):
            running.callback(pod.start().kill)
        key = web.execute("webhooks-admin", "api-key", "create", "shop").stdout.strip()
        for pod in (web, worker):
            pod.process.wait_until(pod.passes_its_probes, "the probes pass")

        api = running.enter_context(Api(web.origin(objects["Service", "web"]["spec"]["ports"][0]["targetPort"]), key))
        may_answer = threading.Event()
        url = receiver.script("/", lambda exchange: may_answer.wait(60) and respond(200)(exchange))
        api.create_endpoint(url)
        # A body of this size waits in a temporary file.
        message = api.publish({"filler": "x" * (2 << 20)})
        assert receiver.wait_for(1)[0].headers["webhook-id"] == message["id"]
        assert (
            api.get(web.origin("http") + objects["ServiceMonitor", "web"]["spec"]["endpoints"][0]["path"]).status_code
            == 200
        )

        worker.terminate()
        worker.process.wait_for_log("Shutting down gracefully")
        may_answer.set()
        assert worker.process.wait() == 0
        assert api.delivery(message["deliveries"][0]["id"])["status"] == "succeeded"
        web.terminate()
        assert web.process.wait() == 0

    for pod in (web, worker):
        assert not re.search(r'"level": ?"(warning|error|critical)"', pod.process.log, re.IGNORECASE), pod.process.log
