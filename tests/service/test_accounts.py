"""Members, keys, sign-in tokens, limits and the audit log."""

import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from tests.service.bench import Tenant


def test_a_key_stops_when_it_is_revoked_or_expires_or_its_member_goes(bench, acme):
    acme.post("/members", {"name": "ci", "role": "member"})
    revoked, expired, orphaned = (
        acme.post("/keys", {"member": "ci", "expires_in_days": 1}) for _ in range(3)
    )
    holders = [Tenant(bench, key["api_key"]) for key in (revoked, expired, orphaned)]
    assert [holder.get("/me") for holder in holders] == [
        {"org": "acme", "member": "ci", "role": "member"}
    ] * 3
    acme.call("DELETE", f"/keys/{revoked['id']}")
    bench.sql("UPDATE keys SET expires_at = :now WHERE id = :id", now=time.time(), id=expired["id"])
    assert [holder.send("GET", "/me").status_code for holder in holders] == [401, 401, 200]
    acme.call("DELETE", "/members/ci")
    assert holders[2].refusal("GET", "/me")[0] == 401


def test_no_key_makes_a_stronger_or_a_longer_one(bench, acme):
    member = acme.member("ci", "member")
    assert member.refusal("POST", "/keys", {"role": "admin"})[0] == 403
    assert member.refusal("POST", "/keys", {"member": "admin"})[0] == 403
    (own,), (admins, *_) = member.get("/keys")["data"], acme.get("/keys")["data"][::-1]
    assert (own["member"], member.refusal("DELETE", f"/keys/{admins['id']}")[0]) == ("ci", 404)
    lesser = acme.post("/keys", {"role": "member", "expires_in_days": 1})
    derived = Tenant(bench, lesser["api_key"]).post("/keys", {"expires_in_days": 100})
    assert (Tenant(bench, derived["api_key"]).get("/me")["role"], derived["expires_at"]) == (
        "member",
        lesser["expires_at"],
    )
    acme.call("PATCH", "/members/ci", {"role": "viewer"})
    assert member.get("/me")["role"] == "viewer"


def test_the_last_admin_stays(acme):
    assert (
        acme.refusal("DELETE", "/members/admin")[0]
        == acme.refusal("PATCH", "/members/admin", {"role": "member"})[0]
        == 409
    )
    acme.member("second", "admin").call("DELETE", "/members/admin")


def test_the_audit_log_has_each_change_and_no_refused_one(acme):
    member = acme.member("ci", "member")
    job = member.post(
        "/jobs", {"action": "plan", "dataset": acme.dataset}, headers={"X-Request-Id": "trace-1"}
    )["id"]
    member.refusal("DELETE", f"/jobs/{job}")
    member.post(f"/jobs/{job}/cancel")
    cancel, create = acme.get("/audit", actor="ci")["data"]
    assert (cancel["action"], create["action"], create["target"], create["request_id"]) == (
        "job.cancel",
        "job.create",
        job,
        "trace-1",
    )


def test_the_rate_limit_is_for_each_organisation(make_bench):
    bench = make_bench(rate_limit=3)
    busy, other = bench.org("busy"), bench.org("other")
    answers = [busy.send("GET", "/me") for _ in range(4)]
    assert [answer.status_code for answer in answers] == [200, 200, 200, 429]
    assert (1 <= int(answers[-1].headers["retry-after"]) <= 20, other.get("/me")["org"]) == (True, "other")


@pytest.fixture
def sign_in(make_bench, site):
    """Gives the organisation, and a maker of callers with the provider's tokens."""
    key = ec.generate_private_key(ec.SECP256R1())
    public = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "1"}
    site.pages["/.well-known/openid-configuration"] = (
        200,
        {},
        json.dumps({"jwks_uri": f"{site.url}/keys"}).encode(),
    )
    site.pages["/keys"] = 200, {}, json.dumps({"keys": [public]}).encode()
    bench = make_bench(oidc_issuer=site.url, oidc_audience="tunery")
    acme = bench.org("acme")
    acme.post("/members", {"name": "Someone@example.com", "role": "viewer"})

    def caller(signer=key, algorithm="ES256", **changes):
        claims = {"iss": site.url, "aud": "tunery", "sub": "123", "exp": time.time() + 600}
        claims |= {"email": "someone@Example.com", "email_verified": True} | changes
        token = jwt.encode(
            {k: v for k, v in claims.items() if v is not None}, signer, algorithm, {"kid": "1"}
        )
        return Tenant(bench, token, {"Tunery-Organisation": "acme"})

    return acme, caller


def test_a_sign_in_token_has_its_members_role(sign_in):
    acme, caller = sign_in
    assert caller().get("/me") == {"org": "acme", "member": "someone@example.com", "role": "viewer"}
    acme.bench.org("other").post("/members", {"name": "sub:123", "role": "admin"})
    assert "name the organisation" in caller().refusal("GET", "/me", headers={"Tunery-Organisation": ""})[1]
    assert caller(sub="admin", email="admin").refusal("GET", "/me")[0] == 403
    assert caller().call("GET", "/me", headers={"Tunery-Organisation": "other"})["role"] == "admin"


def test_a_doubtful_sign_in_token_is_refused(sign_in, site):
    _, caller = sign_in
    wrong = [
        caller(aud="another"),
        caller(iss="http://127.0.0.1:1"),
        caller(exp=time.time() - 600),
        caller(exp=None),
        caller(ec.generate_private_key(ec.SECP256R1())),
        caller("x" * 32, "HS256"),
        caller(None, "none"),
    ]
    assert [one.refusal("GET", "/me")[0] for one in wrong] == [401] * len(wrong)
    assert (caller(email_verified=False).refusal("GET", "/me")[0], len(site.calls)) == (403, 2)
