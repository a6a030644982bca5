"""What needs no server: the charts' output, the examples and the workflows."""

import tomllib

import pytest
import yaml

from dm_operator.api.crds import manifests as definitions
from dm_operator.sandbox.programs import kubectl
from tests.charts.argo import SCRIPT
from tests.charts.helm import IMAGE, OPERATOR, TASK, HelmError, helm, manifests, of_kind, render
from tests.charts.monitoring import EVERYTHING
from tests.charts.tools import ACTIONLINT, ROOT, run

EXAMPLE = yaml.safe_load((TASK / "ci" / "example-values.yaml").read_text())
GITOPS = ROOT / "examples" / "gitops"
# Saves making keys.
OWN_CERTIFICATE = {"tlsSecretName": "mine"}


def pod(found, name):
    return of_kind(found, "Deployment")[name]["spec"]["template"]["spec"]


def arguments(found, name="dm-operator"):
    return pod(found, name)["containers"][0]["args"]


def test_both_charts_lint(tmp_path):
    for chart, values in ((OPERATOR, IMAGE | {"monitoring": EVERYTHING}), (TASK, EXAMPLE)):
        (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
        output = helm("lint", "--strict", chart, f"--values={tmp_path}/values.yaml")
        assert "0 chart(s) failed" in output


def test_a_package_carries_the_crds(tmp_path):
    helm("package", OPERATOR, f"--destination={tmp_path}")
    found = of_kind(render(*tmp_path.glob("*.tgz"), **IMAGE), "CustomResourceDefinition")
    assert {name: crd["spec"] for name, crd in found.items()} == {
        crd["metadata"]["name"]: crd["spec"] for crd in definitions()
    }


def test_the_versions_agree():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    operator, task = (yaml.safe_load((c / "Chart.yaml").read_text()) for c in (OPERATOR, TASK))
    assert operator["version"] == operator["appVersion"] == task["version"] == version


def test_without_workers_there_is_no_etcd():
    found = render(workers={"enabled": False})
    components = {m["metadata"].get("labels", {}).get("app.kubernetes.io/component") for m in found}
    assert components == {"operator", None}
    assert not [argument for argument in arguments(found) if "etcd" in argument]


def test_an_external_etcd_replaces_the_charts():
    found = render(
        externalEtcd={
            "urls": ["https://a:2379", "https://b:2379"],
            "caSecretName": "authority",
            "clientSecretName": "client",
            "user": "dm",
            "passwordSecretRef": {"name": "login", "key": "word"},
        }
    )
    assert not [each for each in found if "etcd" in each["metadata"]["name"]]
    for name in ("dm-operator", "dm-operator-worker"):
        flags = dict(each.split("=", 1) for each in arguments(found, name)[1:])
        assert (flags["--etcd"], flags["--etcd-user"]) == ("https://a:2379,https://b:2379", "dm")
        secrets = [
            each["secret"] for each in pod(found, name)["volumes"][1]["projected"]["sources"]
        ]
        mounted = {
            f"/etc/etcd/{i['path']}": (s["name"], i["key"]) for s in secrets for i in s["items"]
        }
        assert {flag: mounted[path] for flag, path in flags.items() if flag.endswith("-file")} == {
            "--etcd-ca-file": ("authority", "ca.crt"),
            "--etcd-cert-file": ("client", "tls.crt"),
            "--etcd-key-file": ("client", "tls.key"),
            "--etcd-password-file": ("login", "word"),
        }


def test_listed_namespaces_get_roles_and_nothing_is_bound_cluster_wide():
    found = render(namespaces=["a", "123"], etcd=OWN_CERTIFICATE)
    bindings = [each for each in found if each["kind"].endswith("RoleBinding")]
    assert sorted(each["metadata"]["namespace"] for each in bindings) == ["123", "123", "a", "a"]
    assert {"--namespace=a", "--namespace=123"} <= set(arguments(found))


def test_with_a_certificate_of_ones_own_the_output_is_stable_and_names_fit():
    values = {"release": "x" * 53, "etcd": {"members": 3, **OWN_CERTIFICATE}}
    found = render(**values)
    assert found == render(**values)
    (name,) = of_kind(found, "StatefulSet")
    assert len(name) <= 52  # its pods get a label with a hash after it


def test_cert_managers_example_names_every_member():
    _, certificate = manifests((GITOPS / "argocd" / "etcd-certificate.yaml").read_text())
    spec = certificate["spec"]
    found = render(etcd={"members": 3, "tlsSecretName": spec["secretName"]})
    urls = ",".join(f"https://{name}:2379" for name in spec["dnsNames"][1:])
    assert f"--etcd={urls}" in arguments(found)


@pytest.mark.parametrize(
    ("chart", "values", "complaint"),
    [
        (OPERATOR, {"image": {"repository": ""}}, "image.repository is not set"),
        (OPERATOR, {"etcd": {"members": 2}}, "/etcd/members"),
        (OPERATOR, {"worker": {"replicas": 2}}, "'worker' not allowed"),
        (OPERATOR, {"externalEtcd": {"urls": ["https://me:word@a:2379"]}}, "/externalEtcd/urls"),
        (OPERATOR, {"externalEtcd": {"urls": ["http://a:1"], "user": "dm"}}, "passwordSecretRef"),
        (OPERATOR, {"externalEtcd": {"caSecretName": "a"}}, "externalEtcd.urls"),
        (TASK, {}, "no sources and no tasks"),
        (TASK, {"tasks": {"shop": {"sources": []}}}, "missing properties"),
    ],
)
def test_bad_values_are_refused_by_name(chart, values, complaint):
    with pytest.raises(HelmError, match=complaint):
        render(chart, **values)


def test_specs_pass_through_unchanged():
    task = EXAMPLE["tasks"]["shop"] | {"exclude": [{"schema": "{{ no }}", "table": "1e3"}]}
    found = render(TASK, sources=EXAMPLE["sources"], tasks={"1": task, "gone": None})
    assert {each["metadata"]["name"]: each["spec"] for each in found} == {
        "1": task,
        **EXAMPLE["sources"],
    }


def test_fluxs_values_suit_the_chart():
    _, release = manifests((GITOPS / "flux" / "operator.yaml").read_text())
    found = render(**release["spec"]["values"])
    assert of_kind(found, "StatefulSet")["dm-operator-etcd"]["spec"]["replicas"] == 3


def test_the_argo_component_adds_the_script_for_every_kind(tmp_path):
    (tmp_path / "health").symlink_to(SCRIPT.parent)
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm"}}
    (tmp_path / "argo.yaml").write_text(yaml.safe_dump(settings))
    (tmp_path / "kustomization.yaml").write_text("resources: [argo.yaml]\ncomponents: [health]\n")
    found = of_kind(manifests(run(kubectl(), "kustomize", tmp_path)), "ConfigMap")
    assert found["argocd-cm"]["data"] == {
        f"resource.customizations.health.dm-operator.dev_{kind}": SCRIPT.read_text()
        for kind in ("DMTask", "DMSource", "DMCutover")
    }


def test_the_workflows_pass_actionlint():
    workflows = sorted(ROOT.glob(".github/workflows/*.yaml"))
    assert workflows
    run(ACTIONLINT.program("actionlint"), *workflows, cwd=ROOT)
