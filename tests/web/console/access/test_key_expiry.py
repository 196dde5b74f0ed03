from tests.support.web.console import fill, words
from webhooks_admin.db.models import ApiKey
from webhooks_admin.values.times import rfc3339


def test_a_key_made_to_expire_is_warned_of_and_then_refused_with_the_reason(site, admin, clock):
    page = fill(admin.get("/keys/new"), status=(200, 303), name="<b>shop", expires_in="30d").maybe_follow()
    bearer, [key] = {"Authorization": f"Bearer {words(page, '#value')}"}, site.engine.rows(ApiKey)
    assert "expires" not in words(admin.get("/")) + words(admin.get("/keys"))

    clock.advance(days=20)
    admin.log_in("admin")
    for path in ("/", "/keys"):
        assert "The API key <b>shop expires in" in words(admin.get(path), ".banner")
    admin.get("/api/v1/tenants", headers=bearer, status=200)

    clock.advance(days=11)
    admin.log_in("admin")
    refusal = admin.get("/api/v1/tenants", headers=bearer, status=401).json
    assert f"expired at {rfc3339(key.expires_at)}" in refusal["detail"]
    listed = words(admin.get("/keys"))
    assert ("Expired" in listed, "Revoke" in listed, "expires" in listed) == (True, False, False)
