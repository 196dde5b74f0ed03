"""nginx with the example's configuration, in front of an installation."""

from pathlib import Path

from tests.support.fixtures import or_skip
from tests.support.installation import CHECKOUT
from tests.support.servers import find_program


def edited(file, replacements):
    text = (CHECKOUT / file).read_text()
    for before, after in replacements.items():
        assert before in text
        text = text.replace(before, str(after))
    return text


def start_nginx(site, folder, authority, port):
    nginx = or_skip(lambda: find_program("nginx", "nginx-light", Path("/usr/sbin")))
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    certificate.cert_chain_pems[0].write_to_path(folder / "fullchain.pem")
    places = {"/etc/ssl/webhooks-admin": folder, "/var/log/nginx": folder}
    server = edited("deploy/nginx.conf", {"127.0.0.1:6543": site.listen, "443": f"127.0.0.1:{port}", **places})
    # It reaches the web process from another address than the test does, so that only it is trusted.
    shared = "proxy_bind 127.0.0.2;" + "".join(
        f"{kind}_temp_path {folder}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    main = (
        f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ access_log off; {shared}\n{server} }}"
    )
    (folder / "nginx.conf").write_text(main)
    return site.spawn(nginx, "-e", "stderr", "-c", folder / "nginx.conf")
