"""Questions to a running daemon, and to the API server."""

import time

from daemon_client import read_samples
from lab.control_plane import NAMESPACE
from support import eventually


def soon(condition, seconds=180):
    """As `eventually`, for conditions that cost a request."""
    return eventually(lambda: condition() or time.sleep(0.1), seconds)


def await_rights(plane, account):
    """The authorizer hears of a new role or binding some time after it is stored."""
    rbac, client = "/apis/rbac.authorization.k8s.io/v1", plane.client_for(plane.token(account))
    roles = (f"clusterroles/{NAMESPACE}:{account}", f"namespaces/{NAMESPACE}/roles/{account}")
    stored = [
        r for role in roles for r in plane.client.get(f"{rbac}/{role}").json().get("rules", ())
    ]
    assert stored

    def all_granted():
        reviews = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
        review = client.post(reviews, json={"spec": {"namespace": NAMESPACE}}).json()
        return all(rule in review["status"]["resourceRules"] for rule in stored)

    soon(all_granted)


def notices(daemon):
    return {notice["code"]: notice["cause"] for notice in daemon.ask()["notices"]}


def rules(daemon):
    return {rule["rule"]: rule for rule in daemon.ask()["rules"]}


def requests(daemon):
    return {
        (sample.labels["verb"], sample.labels["resource"], sample.labels["status"]): sample.value
        for sample in read_samples(daemon)
        if sample.name == "giveway_api_requests_total"
    }
