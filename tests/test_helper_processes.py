from webhooks_admin.helper_processes import Helper

PROGRAM = """
import weakref
from webhooks_admin.helper_processes import serve

class Body(set):
    def __reduce__(self):
        return set, (list(self),)

bodies = weakref.WeakValueDictionary()

def answer(tenant):
    yield bodies.setdefault(tenant, Body(bodies))

serve(answer)
"""


def test_a_helper_keeps_no_answer_that_it_has_sent(tmp_path, monkeypatch):
    (tmp_path / "telling_what_it_holds.py").write_text(PROGRAM)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    helper = Helper("telling_what_it_holds")
    try:
        assert [helper.ask("acme"), helper.ask("globex")] == [set(), set()]
    finally:
        helper.close()
