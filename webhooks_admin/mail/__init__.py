"""Mails a tenant's contacts when its endpoints fail, are disabled or work again. It is imported only with `smtp_url`.

There is no queue of mails. Every minute, `rounds` compares the endpoints' state with what each contact was last told,
and mails the difference. A crash or an outage of the mail server therefore loses nothing, and news that is no longer
true is never sent.
"""
