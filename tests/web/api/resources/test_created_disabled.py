def test_a_customer_can_enable_what_they_created_disabled_but_not_what_the_provider_did(api):
    customer = api.with_key("acme", "their own")
    for maker, status in [(api, 403), (customer, 200)]:
        customer.post(f"endpoints/{maker.add_endpoint(enabled=False)['id']}/enable", status=status)
