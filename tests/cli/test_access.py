import pytest

from webhooks_admin.access import api_keys, audit, audit_log, operators, portal_links
from webhooks_admin.access.withdrawal import KeyChoice
from webhooks_admin.values.times import EPOCH


def can_log_in(store, name, password):
    with store.read() as tx:
        operator = operators.operator_named(tx, name)
    return operator is not None and operators.password_matches(operator.password_hash, password)


@pytest.fixture
def made_by_bo(store):
    """The tokens of a key and a link that the admin bo made in the console."""
    with store.write() as tx:
        bo = operators.create_operator(tx, "bo", "")
    with store.write(audit.OperatorActor("console", bo.name, bo.id)) as tx:
        return api_keys.create_key(tx, "billing")[1], portal_links.create_link(tx, "acme")[1]


def test_a_new_key_stands_alone_on_stdout_and_works(cli, store):
    [key] = cli("api-key", "create", "shop", "--tenant", "acme").stdout.splitlines()
    assert api_keys.authenticate(store, key) == api_keys.Caller("shop", "acme")


def test_a_blank_tenant_does_not_make_a_key_for_all_tenants(cli):
    assert "tenant" in cli("api-key", "create", "shop", "--tenant", "", status=1).stderr


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_key_takes_one_scope_in_any_letter_case_and_the_list_shows_it_with_its_last_use(cli, store, clock):
    began = clock.now
    key = cli("api-key", "create", "shop", "--scope", "Publish").stdout.strip()
    assert "publish  (no use seen)" in cli("api-key", "list").stdout
    assert api_keys.authenticate(store, key).scope == "publish"
    store.tally.write()
    with store.read() as tx:
        [used] = api_keys.list_keys(tx)
    assert began <= used.last_used_at <= clock.now
    assert f"publish  {used.last_used_at:%Y-%m-%d %H:%M}" in cli("api-key", "list").stdout

    assert "'metrics'" in cli("api-key", "create", "x", "--scope", "write", status=2).stderr
    assert "one --scope" in cli("api-key", "create", "x", "--scope", "read", "--scope", "publish", status=2).stderr
    assert "all tenants" in cli("api-key", "create", "x", "--scope", "metrics", "--tenant", "acme", status=1).stderr


def test_the_list_shows_only_the_start_of_a_key(cli):
    key = cli("api-key", "create", "shop").stdout.strip()
    listed = cli("api-key", "list").stdout
    assert key[:10] in listed
    assert key[:11] not in listed


def test_a_revoked_key_is_refused_and_listed_as_such(cli, store):
    key = cli("api-key", "create", "shop").stdout.strip()
    cli("api-key", "revoke", "shop")
    assert api_keys.authenticate(store, key) is None
    assert cli("api-key", "list").stdout.endswith("revoked\n")
    assert "api-key list" in cli("api-key", "revoke", "shop", status=1).stderr


@pytest.mark.parametrize("backend", ["sqlite"])
@pytest.mark.parametrize("piped", [" pass wörd ", " pass wörd \n", " pass wörd \r\n", "\ufeff pass wörd \r\n\r\n"])
def test_a_piped_password_loses_only_its_line_ending(cli, store, piped):
    cli("operator", "create", "night-shift", "--password-stdin", stdin=piped)
    assert can_log_in(store, "night-shift", " pass wörd ")


def test_an_operator_can_be_listed_given_a_new_password_and_removed(cli, store):
    cli("operator", "create", "Support", "--read-only", "--password-stdin", stdin="first password")
    assert cli("operator", "list").stdout.splitlines()[1].split()[:2] == ["support", "read-only"]
    cli("operator", "password", "support", "--password-stdin", stdin="second password")
    assert can_log_in(store, "support", "second password")
    assert "Nobody can log in" in cli("operator", "remove", "support").stderr
    assert not can_log_in(store, "support", "second password")


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_password_that_is_short_or_cannot_be_asked_for_creates_nobody(cli):
    assert "8 to" in cli("operator", "create", "support", "--password-stdin", stdin="short", status=1).stderr
    assert "--password-stdin" in cli("operator", "create", "support", status=2).stderr
    assert "support" not in cli("operator", "list").stdout


@pytest.mark.parametrize("backend", ["sqlite"])
@pytest.mark.parametrize("command_line", [("remove", "bo"), ("role", "bo", "Read-only")])
@pytest.mark.parametrize(("flag", "state"), [("--revoke-keys", "revoked"), ("--keep-keys", "live")])
def test_taking_an_admins_rights_needs_a_choice_about_their_keys(cli, store, made_by_bo, command_line, flag, state):
    refusal = cli("operator", *command_line, status=1).stderr
    assert all(named in refusal for named in ("billing (key_", "--revoke-keys", "--keep-keys"))
    assert "not both" in cli("operator", *command_line, "--revoke-keys", "--keep-keys", status=2).stderr
    assert cli("operator", "list").stdout.splitlines()[1].split()[:2] == ["bo", "admin"]

    cli("operator", *command_line, flag)

    assert "admin" not in cli("operator", "list").stdout
    assert cli("api-key", "list").stdout.endswith(f"bo (console)  {state}\n")
    with store.read() as tx:
        assert portal_links.live_link_for(tx, made_by_bo[1]) is None


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_restricted_key_is_listed_as_such_until_it_is_kept(cli, store, made_by_bo):
    assert "not restricted" in cli("api-key", "keep", "billing", status=1).stderr
    assert "billing" in cli("operator", "password", "bo", "--password-stdin", stdin="a new password").stderr
    with store.write() as tx:
        operators.remove_operator(tx, "bo", KeyChoice.RESTRICT)
    listed = cli("api-key", "list")
    assert (listed.stdout.split()[-1], "api-key keep" in listed.stderr) == ("restricted", True)

    cli("api-key", "keep", "billing")

    assert api_keys.authenticate(store, made_by_bo[0]).restricted is False


def test_the_audit_log_names_the_user_at_the_terminal(cli, store, monkeypatch):
    monkeypatch.setenv("LOGNAME", "deploy")
    cli("api-key", "create", "shop")
    with store.read() as tx:
        [entry] = audit_log.list_entries(tx, None).items
    assert (entry.channel, entry.actor) == ("cli", "deploy")


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_key_can_expire_and_the_list_warns_of_it(cli, store, clock):
    [key] = cli("api-key", "create", "shop", "--expires-in", "10d").stdout.splitlines()
    assert "expire soon: shop" in cli("api-key", "list").stderr
    for wrong in ("0", "", "soon", "6M"):
        assert "expires_in" in cli("api-key", "create", "x", "--expires-in", wrong, status=1).stderr
    clock.advance(days=9)
    assert api_keys.authenticate(store, key)
    clock.advance(days=2)
    assert api_keys.authenticate(store, key) is None
    with store.write() as tx:
        api_keys.list_keys(tx)[0].expires_at = EPOCH  # commands read the real clock
    assert cli("api-key", "list").stdout.split()[-1] == "expired"


@pytest.mark.parametrize("backend", ["sqlite"])
def test_an_admin_becomes_support_only_with_a_choice_about_their_keys(cli, store, made_by_bo):
    assert "billing" in cli("operator", "role", "bo", "support", status=1).stderr
    assert cli("operator", "role", "bo", "support", "--keep-keys").stdout == "bo is a support operator.\n"
    assert cli("operator", "role", "bo", "read-only").stdout == "bo is read-only.\n"


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_support_operator_is_created_and_listed(cli):
    create = ("operator", "create", "sam", "--support", "--password-stdin")
    assert "not both" in cli(*create, "--read-only", stdin="a long password", status=2).stderr
    assert cli(*create, stdin="a long password").stdout == "Created the support operator sam.\n"
    assert cli("operator", "list").stdout.splitlines()[1].split()[:2] == ["sam", "support"]
