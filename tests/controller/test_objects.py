from dm_operator.controller.objects import CachedSource
from tests.api.specs import SERVER


def cached(host):
    metadata = {"namespace": "n", "name": host, "uid": host, "generation": 1}
    spec = SERVER | {"host": host, "passwordSecretRef": {"name": host, "key": "password"}}
    body = {"metadata": metadata | {"resourceVersion": "1"}, "spec": spec}
    return CachedSource.of(body).spec


def test_resources_share_the_sets_of_their_given_fields_but_a_copy_has_its_own():
    one, other = cached("one"), cached("other")
    assert one.model_fields_set is other.model_fields_set
    assert one.password_secret_ref.model_fields_set is other.password_secret_ref.model_fields_set
    assert "tls" in one.model_copy(update={"tls": None}).model_fields_set
    assert "tls" not in other.model_fields_set
